//! How locks are watched.

use std::time::Duration;

use crate::kernel::btf::Btf;
use crate::targets::{Scope, Target};

#[derive(Clone, Debug)]
pub struct Options {
    pub kernel: bool,
    /// By default, user-space locks are watched in a named target but not in the whole system.
    pub user: Option<bool>,
    /// Probe the system calls that user-space locks wait in, which slows every call of every
    /// process. Without that, only Go's are counted here, and the scheduler's probes see the rest.
    pub system_calls: bool,
    pub holders: bool,
    pub by_thread: bool,
    pub by_cgroup: bool,
    pub acquired: bool,
    pub counters: bool,
    /// Add the PMU's counts to the report, which takes its counters for as long as this runs.
    pub hardware_counters: bool,
    pub min_wait: Duration,
    pub lock_slots: u32,
    pub max_stack: u32,
    /// How many single locks a report keeps apart; the rest are summed by class.
    pub most_parts: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            kernel: true,
            user: None,
            system_calls: true,
            holders: true,
            by_thread: false,
            by_cgroup: false,
            acquired: false,
            counters: false,
            hardware_counters: true,
            min_wait: Duration::ZERO,
            lock_slots: 2048,
            max_stack: 16,
            most_parts: 256,
        }
    }
}

impl Options {
    pub fn wants_user(&self, target: &Target) -> bool {
        self.user.unwrap_or(!matches!(target.scope, Scope::System))
    }

    pub fn follows_releases(&self, btf: &Btf) -> bool {
        self.holders && btf.has_tracepoint("contended_release")
    }
}
