//! The lock probes' settings and the sizes of their maps.

use anyhow::{Result, bail};
use rperf_common::lock::*;

use super::options::Options;
use super::{goroutines, layout};
use crate::kernel::btf::Btf;
use crate::probes::{Config, Configure};
use crate::targets::Target;

/// Room for the tracing and locking functions above a caller.
const FRAMES_OF_LOCKING: u32 = 8;

impl Configure for Options {
    fn configure(&self, config: &mut Config, btf: &Btf, target: &Target) -> Result<()> {
        if self.kernel && !btf.has_tracepoint("contention_begin") {
            bail!("this kernel has no lock contention tracepoints; they need Linux 5.19 or later");
        }
        let settings = LockSettings {
            min_wait_ns: self.min_wait.as_nanos() as u64,
            by_thread: self.by_thread.into(),
            by_cgroup: self.by_cgroup.into(),
            owners: self.holders.into(),
            releases: self.follows_releases(btf).into(),
            wakers: self.holders.into(),
            // A sleeping thread is on no CPU.
            earlier_waits: target.spec.cpus.is_none().into(),
            counters: self.counters.into(),
            lock_slots: self.lock_slots,
            stack_frames: (self.max_stack + FRAMES_OF_LOCKING).min(MOST_FRAMES as u32),
            futex_call: libc::SYS_futex as u32,
            flock_call: libc::SYS_flock as u32,
            fcntl_call: libc::SYS_fcntl as u32,
            padding: 0,
            layout: layout::layout(btf),
        };
        config.set_global("LOCK_SETTINGS", &settings);
        config.set_length("LOCKS", 2 * self.lock_slots);
        config.set_length("SITES", 2 * SITE_SLOTS);
        config.set_length("STACKS", 2 * STACK_SLOTS);
        config.set_length("WAIT_KEYS", WAIT_SLOTS);
        config.set_length("WAITS", WAIT_SLOTS);
        config.set_length("QUEUES", QUEUE_SLOTS);
        if self.wants_user(target) {
            goroutines::configure(config, btf)?;
            config.set_length("BACKENDS", postgres::BACKEND_SLOTS);
        }
        if self.wants_user(target) && self.system_calls {
            let mebibytes = 4 * (target.cpus.len() as u32 / 8).clamp(1, 4).next_power_of_two();
            config.set_length("FUTEX_SAMPLES", mebibytes << 20);
            config.set_length("KNOWN", KNOWN_SLOTS);
            config.set_length("JAVA_PARKED", rperf_common::jvm::PARKED_SLOTS);
            config.set_length("ALIASES", ALIAS_SLOTS);
            config.set_length("WAKEUPS", WAKEUP_SLOTS);
            config.set_length("REQUEUES", REQUEUE_SLOTS);
        }
        Ok(())
    }
}
