//! What gates and comparisons see in a scale report.

use super::report::{Point, Report};
use crate::output::finding::{Field, Finding, FindingKind, Reading};
use crate::output::units::Unit;

const EFFICIENCY: Field = Field::number("efficiency", Unit::Percent);
const SPEEDUP: Field = Field::number("speedup", Unit::Ratio);
const CPUS: Field = Field::number("cpus", Unit::Count);
const ELAPSED: Field = Field::number("elapsed", Unit::Ns);
const THROUGHPUT: Field = Field::number("throughput", Unit::Count);

pub const FIELDS: &[Field] = &[EFFICIENCY, SPEEDUP, CPUS, ELAPSED, THROUGHPUT];

pub fn all(report: &Report) -> Vec<Finding> {
    report.points.iter().enumerate().map(|(index, point)| of_point(point, index > 0)).collect()
}

/// The baseline's speedup is 1 by definition, and so nothing to judge.
fn of_point(point: &Point, has_speedup: bool) -> Finding {
    // Speed decides a comparison: a slower baseline would make the speedup look better.
    let speed = match point.throughput {
        Some(_) => Reading::gain(
            "throughput",
            Unit::Count,
            point.values.iter().filter_map(|run| run.throughput),
        ),
        None => {
            Reading::cost("time", Unit::Ns, point.values.iter().map(|run| run.elapsed_ns as f64))
        }
    };
    Finding::new(FindingKind::Point, point.name())
        .with(EFFICIENCY, has_speedup.then_some(point.efficiency_percent))
        .with(SPEEDUP, has_speedup.then_some(point.speedup))
        .with(CPUS, u64::from(point.cpus))
        .with(ELAPSED, point.elapsed_ns)
        .with(THROUGHPUT, point.throughput)
        .compared_by([speed])
        .compared_by(has_speedup.then(|| Reading::gain("speedup", Unit::Ratio, [point.speedup])))
        .compared_by([Reading::cost(
            "CPU time",
            Unit::Ns,
            point.values.iter().map(|run| run.cpu_ns as f64),
        )])
}

pub fn blind_spot(report: &Report, field: &str) -> Option<String> {
    let cpus =
        report.unmeasured_cpus.first().filter(|_| FIELDS.iter().any(|it| it.name == field))?;
    Some(format!("it was interrupted before it ran on {cpus} CPUs"))
}

pub fn caveat(ours: &Report, theirs: &Report) -> Option<String> {
    let (ours, theirs) = (ours.points.first()?, theirs.points.first()?);
    if ours.throughput.is_some() != theirs.throughput.is_some() {
        return Some("only one of the reports has a --metric".into());
    }
    (ours.cpus != theirs.cpus)
        .then(|| format!("the speedups are over {} and over {}", ours.name(), theirs.name()))
}
