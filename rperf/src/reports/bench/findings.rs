//! What gates and comparisons see in a benchmark's results.

use super::cores::Pair;
use super::matrix::Cell;
use super::report::Report;
use crate::output::finding::{Field, Finding, FindingKind, Reading};
use crate::text::units::Unit;

pub const TOTAL_SPEED: Field = Field::number("total_speed", Unit::GbPerS);
pub const THREAD_SPEED: Field = Field::number("thread_speed", Unit::GbPerS);
pub const LOCAL_MEMORY: Field = Field::number("local_memory", Unit::Percent);
pub const LATENCY: Field = Field::number("latency", Unit::Ns);

fn benchmark(name: impl Into<String>) -> Finding {
    Finding::new(FindingKind::Benchmark, name)
}

pub fn of_run(name: &str, report: &Report) -> Finding {
    let slowest = report.threads.iter().map(|thread| thread.gb_per_s).reduce(f64::min);
    let local = report.mean(|thread| thread.local_percent);
    benchmark(name)
        .with(TOTAL_SPEED, report.gb_per_s)
        .with(THREAD_SPEED, slowest)
        .with(LOCAL_MEMORY, local)
        .compared_by([
            Reading::gain("total-speed", Unit::GbPerS, [report.gb_per_s]),
            Reading::gain("local-memory", Unit::Percent, local),
        ])
}

/// Bandwidth and latency can change in opposite directions, so each is compared alone.
pub fn of_cell(cell: &Cell) -> [Finding; 3] {
    let name = cell.name();
    let speed = Reading::gain("total-speed", Unit::GbPerS, cell.gb_per_s);
    let latency = Reading::cost("latency", Unit::Ns, cell.latency_ns.map(|ns| ns as f64));
    [
        benchmark(&name).with(TOTAL_SPEED, cell.gb_per_s).with(LATENCY, cell.latency_ns),
        benchmark(format!("{name} bandwidth")).compared_by([speed]),
        benchmark(format!("{name} latency")).compared_by([latency]),
    ]
}

pub fn of_pair(pair: &Pair) -> Finding {
    let latency = Reading::cost("latency", Unit::Ns, [pair.latency_ns as f64]);
    benchmark(pair.name()).with(LATENCY, pair.latency_ns).compared_by([latency])
}
