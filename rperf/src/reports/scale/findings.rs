//! What gates and comparisons see in a scale report.

use anyhow::{Result, ensure};

use super::confinement::share_of_others;
use super::report::{Point, Report};
use crate::output::DISTURBING_SHARE;
use crate::output::finding::{Field, Finding, FindingKind, Reading};
use crate::text::units::{Unit, percent};

const EFFICIENCY: Field = Field::number("efficiency", Unit::Percent).at_least(0.0);
const SPEEDUP: Field = Field::number("speedup", Unit::Ratio);
const CPUS: Field = Field::number("cpus", Unit::Count).at_least(1.0).selecting();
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
    let mut finding = Finding::new(FindingKind::Point, point.name());
    if has_speedup {
        finding = finding.with(EFFICIENCY, point.efficiency_percent).with(SPEEDUP, point.speedup);
    }
    finding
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

pub fn disturbance(report: &Report) -> Option<String> {
    let share = |point: &Point| {
        let shares = point.values.iter().map(|run| share_of_others(run, point.cpus));
        shares.sum::<f64>() / point.values.len() as f64
    };
    let point = report.points.iter().find(|point| share(point) >= DISTURBING_SHARE)?;
    let (taken, count) = (percent(share(point), 1.0), point.name());
    Some(format!("other processes or the hypervisor took {taken} of the runs' {count}"))
}

pub fn caveat(ours: &Report, theirs: &Report) -> Result<Option<String>> {
    if let (Some(a), Some(b)) = (&ours.throughput_unit, &theirs.throughput_unit) {
        ensure!(a == b, "throughputs in {a} and in {b} cannot be compared; use one --metric");
    }
    let (Some(ours), Some(theirs)) = (ours.points.first(), theirs.points.first()) else {
        return Ok(None);
    };
    if ours.throughput.is_some() != theirs.throughput.is_some() {
        return Ok(Some("only one of the reports has a --metric".into()));
    }
    Ok((ours.cpus != theirs.cpus)
        .then(|| format!("the speedups are over {} and over {}", ours.name(), theirs.name())))
}
