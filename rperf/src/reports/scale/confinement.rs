//! Checks that a run had its CPUs to itself, and no others.

use std::collections::BTreeSet;
use std::time::Duration;

use procfs::{CurrentSI, KernelStats};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::report::Run;
use crate::kernel::id_list::online_cpus;
use crate::targets::{threads_of, with_descendants};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// What the kernel's accounts of CPU time may be off by.
const SLACK_NS: f64 = 2e7;
const SLACK_SHARE: f64 = 0.05;

/// Completes once the threads of the command may run on more than `count` CPUs in all.
pub async fn widening(pid: u32, count: usize) {
    let (mut pause, mut was_wider) = (FIRST_PAUSE, false);
    loop {
        tokio::time::sleep(pause).await;
        let is_wider = allowed_cpus(pid).len() > count;
        // Libraries visit each CPU for a moment to learn the topology, so one look is not enough.
        if is_wider && was_wider {
            return;
        }
        (pause, was_wider) = ((2 * pause).min(LONGEST_PAUSE), is_wider);
    }
}

fn allowed_cpus(pid: u32) -> BTreeSet<usize> {
    let threads = with_descendants(&[pid]).into_iter().flat_map(threads_of);
    let masks = threads.filter_map(|tid| sched_getaffinity(Some(Pid::from_raw(tid as i32)?)).ok());
    masks.flat_map(|mask| (0..CpuSet::MAX_CPU).filter(move |cpu| mask.is_set(*cpu))).collect()
}

/// Shows a widening that came and went between two looks. The run's CPU time also has what its
/// process used while it was `held` before the start.
pub fn exceeds_its_cpus(run: &Run, count: usize, held: Duration) -> bool {
    run.cpu_ns as f64 - held.as_nanos() as f64
        > (1.0 + SLACK_SHARE) * count as f64 * run.elapsed_ns as f64 + SLACK_NS
}

/// The time since boot in which these CPUs ran a process, or were taken by the hypervisor.
pub fn taken_ns(cpus: &[u32]) -> Option<u64> {
    let (times, online) = (KernelStats::current().ok()?.cpu_time, online_cpus().ok()?);
    let chosen = online.iter().zip(&times).filter(|(cpu, _)| cpus.contains(cpu));
    let ms = chosen
        .map(|(_, it)| it.user_ms() + it.nice_ms() + it.system_ms() + it.steal_ms().unwrap_or(0));
    Some(ms.sum::<u64>() * 1_000_000)
}

/// The share of a run's CPUs that others surely had. A command that only sleeps misses nothing.
pub fn share_of_others(run: &Run, count: u32) -> f64 {
    let others = run.others_ns.unwrap_or(0) as f64 - SLACK_NS * f64::from(count);
    let is_asleep = (run.cpu_ns as f64) < SLACK_SHARE * run.elapsed_ns as f64 + SLACK_NS;
    if is_asleep {
        0.0
    } else {
        others.max(0.0) / (f64::from(count) * run.elapsed_ns.max(1) as f64)
    }
}
