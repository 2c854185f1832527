//! What gates and comparisons see in a c2c report.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::report::{self, Report, Verdict};
use crate::output::finding::{Field, Finding, FindingKind, Per, Reading};
use crate::sources::memory::data_source::Transfers;
use crate::text::units::Unit;

const FALSE_SHARING: Field = Field::flag("false_sharing");
const TRUE_SHARING: Field = Field::flag("true_sharing");
const COST: Field = Field::number("cost", Unit::Percent);
const SHARE: Field = Field::number("share", Unit::Percent);
const SAMPLES: Field = Field::number("samples", Unit::Count);
const HITM: Field = Field::number("hitm", Unit::Count);
const LCL_HITM: Field = Field::number("lcl_hitm", Unit::Count);
const RMT_HITM: Field = Field::number("rmt_hitm", Unit::Count);

pub const FIELDS: &[Field] =
    &[FALSE_SHARING, TRUE_SHARING, COST, SHARE, SAMPLES, HITM, LCL_HITM, RMT_HITM];

/// Findings that cannot be told apart from run to run are one.
pub fn all(report: &Report, per: Per) -> Vec<Finding> {
    let found = report.grouped();
    let mut alike = HashMap::<_, Vec<_>>::new();
    found.iter().for_each(|finding| alike.entry(&finding.name).or_default().push(finding));
    let groups = found.iter().filter_map(|finding| alike.remove(&finding.name));
    let whole = |parts: Vec<&report::Finding>| {
        let whole = of_parts(&parts, report, per);
        // So that a gate can also name the variable.
        let variable = report.lines[parts[0].lines[0]].identity();
        let member = (variable != whole.name).then(|| Finding { name: variable, ..whole.clone() });
        Finding { members: Vec::from_iter(member), ..whole }
    };
    (groups.map(whole))
        .chain(Finding::context(&report.counters, report.header.duration_ns, per))
        .collect()
}

fn of_parts(parts: &[&report::Finding], report: &Report, per: Per) -> Finding {
    let samples: f64 = parts.iter().map(|part| part.samples as f64).sum();
    let share = 100.0 * samples / report.samples as f64;
    let cost: Option<f64> = parts.iter().map(|part| report.cost_percent(part)).sum();
    let transfers = |of: fn(Transfers) -> u64| {
        parts.iter().map(|part| Some(of(part.transfers?) as f64)).sum::<Option<f64>>()
    };
    let minor = parts.iter().all(|part| part.minor);
    let is = |kind| {
        let verdicts = parts.iter().filter(|it| it.minor == minor).filter_map(|part| part.verdict);
        verdicts.map(|verdict| verdict == kind || verdict == Verdict::Both).max()
    };
    let hitm = transfers(|it| it.hitm());
    // A share needs no duration, and does not depend on the rate of sampling.
    let size = match per {
        Per::Second => Reading::cost("share", Unit::Percent, [share]),
        Per::Run => Reading::cost("samples", Unit::Count, [samples]),
    };
    let runs = hitm.map(|hitm| [(hitm, report.header.duration_ns)]);
    let state = parts[0].verdict.map(|verdict| verdict.words().into());
    Finding { state, minor, ..Finding::new(FindingKind::Line, &parts[0].name) }
        .with(FALSE_SHARING, is(Verdict::FalseSharing))
        .with(TRUE_SHARING, is(Verdict::TrueSharing))
        .with(COST, cost)
        .with(SHARE, share)
        .with(SAMPLES, samples)
        .with(HITM, hitm)
        .with(LCL_HITM, transfers(|it| it.lcl_hitm))
        .with(RMT_HITM, transfers(|it| it.rmt_hitm))
        .compared_by([size])
        .compared_by(cost.map(|cost| Reading::cost("cost", Unit::Percent, [cost])))
        .compared_by(runs.map(|runs| Reading::amount("hitm", Unit::Count, &runs, per)))
}

pub fn caveat(ours: &Report, theirs: &Report) -> Result<Option<String>> {
    ensure!(
        ours.engine == theirs.engine,
        "the software and the hardware engine sample different things; record both with one --engine"
    );
    ensure!(ours.samples > 0 && theirs.samples > 0, "one report has no samples; record for longer");
    Ok((ours.line_size != theirs.line_size).then(|| "only one report has --double-cl".into()))
}
