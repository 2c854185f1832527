//! What became of the CPUs that the target may run on. A wait costs only the cores it leaves idle.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use procfs::{CurrentSI, KernelStats};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use crate::kernel::cpu_time::{CpuController, Quota};
use crate::kernel::id_list::online_cpus;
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

#[derive(Clone, Copy, Default)]
struct CpuTimes {
    idle_ms: u64,
    steal_ms: u64,
}

pub struct CpuMeter {
    controller: Option<CpuController>,
    allowed: BTreeSet<u32>,
    /// At the start of the period.
    times: BTreeMap<u32, CpuTimes>,
    /// With how long each had throttled when it was last read.
    quotas: Vec<(Quota, u64)>,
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
        let (allowed, quotas) = Default::default();
        let (controller, next_look) = (CpuController::find(), Instant::now() + FIRST_LOOK_AFTER);
        let mut meter = Self { controller, allowed, times: cpu_times(), quotas, next_look };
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
        let masks: Vec<_> =
            some.filter_map(|tid| sched_getaffinity(Pid::from_raw(*tid as i32)).ok()).collect();
        if !masks.is_empty() {
            let is_allowed = |cpu: &u32| {
                masks
                    .iter()
                    .any(|mask| (*cpu as usize) < CpuSet::MAX_CPU && mask.is_set(*cpu as usize))
            };
            self.allowed = target.cpus.iter().copied().filter(is_allowed).collect();
        }
        let quotas = self.controller.iter().zip(threads.last());
        for quota in quotas.flat_map(|(controller, tid)| controller.quotas_of(*tid)) {
            if self.quotas.iter().all(|(known, _)| known.cgroup != quota.cgroup) {
                self.quotas.extend(quota.throttled_ns().map(|ns| (quota, ns)));
            }
        }
    }

    /// Of the `period` that has just ended.
    pub fn take(&mut self, period: Duration) -> Option<CpuUse> {
        let before = std::mem::replace(&mut self.times, cpu_times());
        let mut sum = CpuUse::default();
        for cpu in &self.allowed {
            let (before, after) = (before.get(cpu)?, self.times.get(cpu)?);
            sum.total_ns += period.as_nanos() as u64;
            sum.idle_ns += after.idle_ms.saturating_sub(before.idle_ms) * 1_000_000;
            sum.steal_ns += after.steal_ms.saturating_sub(before.steal_ms) * 1_000_000;
        }
        // The kernel counts in ticks.
        sum.idle_ns = sum.idle_ns.min(sum.total_ns);
        self.quotas.retain_mut(|(quota, before)| {
            let Some(now) = quota.throttled_ns() else { return false };
            let throttled_ns = now.saturating_sub(std::mem::replace(before, now));
            sum.throttled_ns = sum.throttled_ns.max(Some(throttled_ns));
            true
        });
        (sum.total_ns > 0).then_some(sum)
    }
}

fn cpu_times() -> BTreeMap<u32, CpuTimes> {
    let (Ok(stats), Ok(online)) = (KernelStats::current(), online_cpus()) else {
        return BTreeMap::new();
    };
    let times = stats.cpu_time.iter().map(|time| CpuTimes {
        idle_ms: time.idle_ms() + time.iowait_ms().unwrap_or(0),
        steal_ms: time.steal_ms().unwrap_or(0),
    });
    online.iter().copied().zip(times).collect()
}
