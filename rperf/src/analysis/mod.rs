//! Accounts for a subject's cores × time. It is a pure function of the trace.
//!
//! [`waits`] finds whom each sleeper waits for, and [`roots`] what for. [`idle`] charges the cores
//! on which the subject did not run, and [`busy`] those on which it ran in vain. [`causes`] turns
//! the charges into rows, with the [`culprits`] that ran meanwhile.

mod advice;
mod breakdown;
mod busy;
mod causes;
pub mod conclusion;
mod culprits;
mod delays;
mod goroutines;
pub mod graph;
mod grid;
mod idle;
pub mod latency;
mod ledger;
pub mod locks;
mod peers;
pub mod rollup;
mod roots;
#[cfg(test)]
mod simulator;
mod spinning;
mod subjects;
#[cfg(test)]
mod tests;
pub mod turns;
mod waits;

use self::conclusion::conclude;
use self::idle::Snapshots;
use self::ledger::{Account, Ledger};
use self::roots::Roots;
use self::subjects::{Subject, Subjects};
use self::waits::Waits;
use crate::reports::why::report::{Kind, Loss, Report, SCHEMA};
use crate::schema::Header;
use crate::trace::{Attachments, Trace};

/// `/proc/stat` counts steal time in ticks of this length.
const STEAL_TICK_NS: f64 = 1e7;

/// With fewer instants, the shares are rough.
const FEW_INSTANTS: u64 = 100;

pub fn why(trace: &Trace) -> Report {
    let subjects = Subjects { trace };
    let subject = subjects.whole();
    let Attachments { counters, c2c, .. } = trace.attachments.clone();
    let mut report =
        Report { counters, lock: locks::report(trace), c2c, ..analyse(trace, &subject) };
    if report.instants < FEW_INSTANTS {
        let short =
            "the run was too short for more than a rough budget; measure for a second or more";
        report.header.warn(short);
    }
    if subject.threads.is_empty() {
        report
            .header
            .warn("the target had no thread in this time, so there was nothing to measure");
    }
    if let Some(ranking) = &trace.ranking {
        report.ranking = subjects.ranking(ranking);
        conclude(&mut report);
    }
    report
}

fn analyse(trace: &Trace, subject: &Subject) -> Report {
    let window = &trace.schedule.window;
    let (cores, duration_ns) = (subject.cpus.len(), window.end - window.start);
    let capacity = cores as u64 * duration_ns;
    let roots = Roots::new(Waits::new(trace, subject));
    let snapshots = Snapshots::new(&roots);
    let grid = snapshots.grid;

    let estimate = snapshots.running() as f64 * duration_ns as f64 / grid.length.max(1) as f64;
    let (run_ns, cpu_ns) =
        subject.cpu_time.map_or((estimate, estimate), |it| (it.run_ns as f64, it.cpu_ns as f64));
    let cpu_ns = cpu_ns.min(capacity as f64);
    // While a thread was on a CPU, what the kernel did not charge it for was taken from it.
    let taken = (run_ns.min(capacity as f64) - cpu_ns).max(0.0);
    let stolen = if subject.steal_ns == 0 {
        0.0
    } else {
        taken.min(subject.steal_ns as f64 + STEAL_TICK_NS)
    };
    let mut ledger = Ledger::default();
    ledger.charge(Account::Steal, Loss::Taken, None, stolen);
    ledger.charge(Account::Interrupts, Loss::Taken, None, taken - stolen);
    snapshots.charge(capacity as f64 - cpu_ns - taken, &mut ledger);
    busy::charge(&roots, grid, cpu_ns, &mut ledger);

    let rows = causes::rows(&roots, (grid, snapshots.width), &ledger);
    let mut report = Report {
        header: Header { schema: SCHEMA.into(), duration_ns, ..trace.header.clone() },
        cores: cores as u32,
        timeline: breakdown::slices(&rows, grid, cores, duration_ns),
        threads: breakdown::threads(&roots.waits, grid),
        dependencies: breakdown::dependencies(trace, &ledger),
        on_cpu: breakdown::hotspots(&roots.waits, busy::sample_ns(&roots, cpu_ns) as u64),
        instants: grid.length as u64,
        samples: roots.waits.samples().count() as u64,
        causes: rows.into_iter().map(|row| row.into_cause(trace)).collect(),
        ..Report::default()
    };
    report.causes.retain(|cause| cause.core_ns > 0);
    report
        .causes
        .iter()
        .for_each(|cause| *report.budget_ns.entry(cause.kind).or_default() += cause.core_ns);
    report.budget_ns.insert(Kind::Work, capacity.saturating_sub(report.budget_ns.values().sum()));
    conclude(&mut report);
    report
}
