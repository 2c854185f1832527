//! What became of the CPUs that the target may run on. A wait costs only the cores it leaves idle.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::kernel::cpu_time::{CpuTotals, Quotas};
use crate::kernel::id_list::IdList;
use crate::kernel::process::affinity_of;
use crate::targets::Target;

/// A command may first choose its CPUs or its cgroup.
const FIRST_LOOK_AFTER: Duration = Duration::from_millis(100);
const LOOK_EVERY: Duration = Duration::from_secs(5);
const MOST_THREADS: usize = 256;

/// Each is summed over the CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuUse {
    pub total_ns: u64,
    pub idle_ns: u64,
    /// Taken by the hypervisor.
    pub steal_ns: u64,
    /// For how long a cgroup's quota stopped the target; `None` if it has no quota.
    pub throttled_ns: Option<u64>,
}

pub struct CpuMeter {
    allowed: Vec<u32>,
    /// At the start of the period.
    totals: CpuTotals,
    quotas: Quotas,
    next_look: Instant,
}

impl CpuUse {
    pub fn plus(self, other: Self) -> Self {
        let throttled = self.throttled_ns.into_iter().chain(other.throttled_ns);
        Self {
            total_ns: self.total_ns.saturating_add(other.total_ns),
            idle_ns: self.idle_ns.saturating_add(other.idle_ns),
            steal_ns: self.steal_ns.saturating_add(other.steal_ns),
            throttled_ns: throttled.reduce(u64::saturating_add),
        }
    }
}

impl CpuMeter {
    pub fn start(target: &Target) -> Self {
        let (totals, quotas) = (CpuTotals::read(), Quotas::none_yet());
        let next_look = Instant::now() + FIRST_LOOK_AFTER;
        let mut meter = Self { allowed: Vec::new(), totals, quotas, next_look };
        meter.look(target);
        meter
    }

    pub fn poll(&mut self, target: &Target) {
        if Instant::now() >= self.next_look {
            self.next_look = Instant::now() + LOOK_EVERY;
            self.look(target);
        }
    }

    fn look(&mut self, target: &Target) {
        let threads = target.scope.threads();
        let some = threads.iter().step_by(threads.len().div_ceil(MOST_THREADS).max(1));
        let cpus =
            IdList::from_iter(some.filter_map(|tid| affinity_of(*tid)).flat_map(|it| it.to_vec()));
        if !cpus.is_empty() {
            self.allowed = target.cpus.iter().copied().filter(|cpu| cpus.contains(cpu)).collect();
        }
        threads.last().into_iter().for_each(|tid| drop(self.quotas.find(*tid)));
    }

    /// Of the `period` that has just ended.
    pub fn take(&mut self, period: Duration) -> Option<CpuUse> {
        let unused = self.totals.advance(&self.allowed)?;
        let total_ns = self.allowed.len() as u64 * period.as_nanos() as u64;
        let mut throttled_ns = None;
        self.quotas.known.retain_mut(|quota| {
            let ns = quota.newly_throttled_ns();
            throttled_ns = throttled_ns.max(ns);
            ns.is_some()
        });
        // The kernel counts in ticks.
        let idle_ns = unused.idle_ns.min(total_ns);
        (total_ns > 0).then_some(CpuUse {
            total_ns,
            idle_ns,
            steal_ns: unused.steal_ns,
            throttled_ns,
        })
    }
}
