//! What gates and comparisons see in a why report.

use std::collections::BTreeMap;

use crate::output::DISTURBING_SHARE;
use crate::output::finding::{Field, Finding, FindingKind, Per, Reading, Value};
use crate::reports::why::report::{Cause, Kind, Outcome, Report, cores};
use crate::text::units::Unit;

const KIND: Field =
    Field::word("kind", Kind::NAMES.split_at(Kind::Queued as usize).0.split_at(1).1);
const CORES: Field = Field::number("cores", Unit::Ratio);
const GAIN: Field = Field::number("gain", Unit::Ratio).at_least(1.0);
/// The cores that the causes worth fixing take, and the share that does work.
const LOST_CORES: Field = Field::number("lost_cores", Unit::Ratio).of_run();
const EFFICIENCY: Field = Field::number("efficiency", Unit::Percent).of_run();
const OUTCOMES: [&str; 4] = ["limited", "busy", "headroom", "unknown"];
const OUTCOME: Field = Field::word("outcome", &OUTCOMES).of_run();
const MAX_CORES: Field = Field::number("max_cores", Unit::Ratio).of_run();

pub const FIELDS: &[Field] = &[KIND, CORES, GAIN, LOST_CORES, EFFICIENCY, OUTCOME, MAX_CORES];

/// Shares of all the cores: what `diff` lists, and what is more than minor.
const COMPARED_SHARE: f64 = 0.01;
const NOTABLE_SHARE: f64 = 0.05;

pub fn all(report: &Report, per: Per) -> Vec<Finding> {
    let mut findings: Vec<_> = report.causes.iter().map(|it| of_cause(report, it, per)).collect();
    let mut lost = report.causes.iter().filter(|it| !it.minor).fold(0.0, |sum, it| sum + it.cores);
    let minors = minor_cores(report);
    let together: f64 = minors.values().sum();
    lost += if is_notable(report, together) { together } else { 0.0 };
    for (kind, cores) in minors.into_iter().filter(|(_, cores)| is_notable(report, *cores)) {
        let sum = Finding::new(FindingKind::Cause, format!("the minor {} causes", kind.name()));
        findings.push(sum.with(KIND, kind.name()).with(CORES, cores).with(GAIN, None::<f64>));
    }
    let work = report.cores_of(Kind::Work);
    let limit = report.limits.first().map(|limit| Value::from(limit.max_cores.likely));
    let whole = Finding::new(FindingKind::Benchmark, "useful work")
        .with(LOST_CORES, lost)
        .with(OUTCOME, report.outcome.map(|outcome| OUTCOMES[outcome as usize]))
        .with(MAX_CORES, limit.or(report.limit_horizon.map(Value::AtLeast)))
        .with(EFFICIENCY, 100.0 * work / f64::from(report.cores))
        .compared_by([Reading::gain("cores", Unit::Ratio, [work])]);
    findings.push(whole);
    findings
}

fn is_notable(report: &Report, cores: f64) -> bool {
    cores >= NOTABLE_SHARE * f64::from(report.cores)
}

/// No fix in the program would bring these cores into use.
fn is_background(cause: &Cause) -> bool {
    let kinds = [Kind::OtherProcesses, Kind::Steal, Kind::NoDemand, Kind::TooFewThreads];
    cause.minor && kinds.contains(&cause.kind)
}

/// What the causes that are minor alone take, by kind. The analysis that gives an outcome has added
/// them up already.
fn minor_cores(report: &Report) -> BTreeMap<Kind, f64> {
    let mut sums = BTreeMap::new();
    for cause in
        report.causes.iter().filter(|it| report.outcome.is_none() && it.minor && !is_background(it))
    {
        *sums.entry(cause.kind).or_default() += cause.cores;
    }
    sums
}

fn of_cause(report: &Report, cause: &Cause, per: Per) -> Finding {
    let cost = match per {
        Per::Second => Reading::cost("cores", Unit::Ratio, [report.in_cores(cause.core_ns)]),
        Per::Run => Reading::cost("core time", Unit::Ns, [cause.core_ns as f64]),
    };
    // These have other names from run to run, and are still the same cause.
    let class =
        matches!(cause.kind, Kind::OtherProcesses | Kind::Quota).then(|| cause.kind.name().into());
    let is_background = is_background(cause);
    let is_large_background = is_background && is_notable(report, report.cores_of(cause.kind));
    Finding {
        class,
        subtype: Some(cause.kind.name().into()),
        minor: cause.minor && !is_large_background,
        is_background,
        ..Finding::new(FindingKind::Cause, &cause.name)
    }
    .with(KIND, cause.kind.name())
    .with(CORES, cause.cores)
    .with(GAIN, cause.gain.map(|gain| gain.likely))
    .compared_by((cause.cores >= COMPARED_SHARE * f64::from(report.cores)).then_some(cost))
}

pub fn disturbance(report: &Report) -> Option<String> {
    // Every run has rperf beside it.
    let own =
        report.causes.iter().filter(|it| it.kind == Kind::OtherProcesses && it.name == "rperf");
    let own: f64 = own.map(|cause| cause.cores).sum();
    let taken = report.cores_of(Kind::OtherProcesses) + report.cores_of(Kind::Steal) - own;
    let is_much = taken >= DISTURBING_SHARE * f64::from(report.cores);
    // Where no work waits, nothing was taken from the target.
    (is_much && report.outcome != Some(Outcome::Headroom)).then(|| {
        let (taken, all) = (cores(taken), report.cores);
        format!("other processes or the hypervisor took {taken} of the {all} cores")
    })
}

pub fn doubt(report: &Report) -> Option<String> {
    let is_unexplained = |cause: &Cause| cause.kind == Kind::Unexplained && !cause.minor;
    if report.threads.is_empty() {
        Some("the target had no thread".into())
    } else if report.causes.iter().any(is_unexplained) {
        Some("part of the budget is unexplained".into())
    } else {
        let is_unknown = report.outcome == Some(Outcome::Unknown);
        disturbance(report).or(is_unknown.then(|| "the run's outcome is unknown".into()))
    }
}

pub fn ceiling(report: &Report, field: &str) -> Option<f64> {
    [CORES.name, LOST_CORES.name].contains(&field).then_some(report.cores.into())
}

pub fn unrecorded_words(report: &Report, field: &str) -> Vec<&'static str> {
    let mut kinds = Vec::new();
    if report.c2c.is_none() || report.cores == 1 {
        kinds.extend([Kind::FalseSharing, Kind::TrueSharing]);
    }
    if report.cores == 1 {
        kinds.extend([Kind::Serial, Kind::Imbalance, Kind::Producer, Kind::TooFewThreads]);
    }
    kinds.into_iter().filter(|_| field == KIND.name).map(Kind::name).collect()
}
