//! What the locks cost in cores, and what else took those.

use super::report::Report;
use crate::sources::counters;
use crate::text::units::percent;

/// The kernel counts idle time in hundredths of a second.
const SHORTEST_RUN_NS: u64 = 200_000_000;
/// Of the cores: less is not worth a word.
const LARGE: f64 = 0.1;
/// With less CPU time than this, in cores, a program is at rest.
const BUSY: f64 = 0.3;

/// Sentences for the head of a report. `has_all_locks` is false if some rows were left out.
pub fn remarks(report: &Report, has_all_locks: bool) -> Vec<String> {
    let duration_ns = report.header.duration_ns;
    let Some(cpu) = report.cpu.filter(|_| duration_ns >= SHORTEST_RUN_NS) else {
        return Vec::new();
    };
    let cores_of = |ns: u64| ns as f64 / duration_ns as f64;
    let (cores, idle) = (cores_of(cpu.total_ns), cores_of(cpu.idle_ns));
    let lost = report.locks.iter().map(|lock| lock.figures.lost_time_ns());
    let waiting = cores_of(lost.fold(0, u64::saturating_add));
    let is_busy = counters::cpu_time_ns(&report.counters).is_some_and(|ns| cores_of(ns) >= BUSY);
    let mut remarks = Vec::new();
    if let Some(throttled) = cpu.throttled_ns.map(cores_of).filter(|it| *it >= LARGE * cores) {
        remarks.push(format!(
            "A cgroup's CPU quota stopped the target on {throttled:.1} of its {cores:.0} CPUs. \
             A holder that is stopped makes every wait longer."
        ));
    }
    if cores_of(cpu.steal_ns) >= LARGE * cores {
        let share = percent(cpu.steal_ns as f64, cpu.total_ns as f64);
        remarks.push(format!("The hypervisor took {share} of these CPUs' time."));
    }
    if idle < LARGE * cores && waiting > 2.0 * idle.max(LARGE) {
        remarks.push(format!(
            "The CPUs were full, so these waits left at most {idle:.2} of {cores:.0} idle. \
             `rperf why` shows whether the rest did useful work."
        ));
    } else if has_all_locks && is_busy && idle >= LARGE * cores && waiting < idle / 2.0 {
        remarks.push(format!(
            "{idle:.1} of {cores:.0} CPUs were idle, and locks explain at most {waiting:.2}. \
             `rperf why` accounts for the rest."
        ));
    } else if has_all_locks && is_busy && waiting < LARGE {
        remarks.push("Locks that only spin are not seen here; `rperf why` finds those.".into());
    }
    remarks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reports::lock::report::{CpuUse, Lock};

    #[test]
    fn only_large_throttling_and_steal_are_mentioned() {
        const SECOND: u64 = 1_000_000_000;
        let said = |ns| {
            let cpu = CpuUse {
                total_ns: 4 * SECOND,
                idle_ns: SECOND,
                steal_ns: ns,
                throttled_ns: Some(ns),
            };
            let mut report =
                Report { cpu: Some(cpu), locks: vec![Lock::default()], ..Report::default() };
            report.header.duration_ns = SECOND;
            remarks(&report, true).join(" ")
        };
        assert!(said(SECOND).contains("on 1.0 of its 4 CPUs") && said(SECOND).contains("took 25%"));
        assert_eq!(said(SECOND / 10), "");
    }
}
