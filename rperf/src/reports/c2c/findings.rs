//! What gates and comparisons see in a c2c report.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::report::{Line, Report, Verdict};
use crate::output::finding::{Field, Finding, FindingKind, Per, Reading, Value};
use crate::output::units::Unit;
use crate::sources::memory::data_source::Transfers;

const FALSE_SHARING: Field = Field::flag("false_sharing");
const TRUE_SHARING: Field = Field::flag("true_sharing");
const SHARE: Field = Field::number("share", Unit::Percent);
const SAMPLES: Field = Field::number("samples", Unit::Count);
const HITM: Field = Field::number("hitm", Unit::Count);
const LCL_HITM: Field = Field::number("lcl_hitm", Unit::Count);
const RMT_HITM: Field = Field::number("rmt_hitm", Unit::Count);

pub const FIELDS: &[Field] =
    &[FALSE_SHARING, TRUE_SHARING, SHARE, SAMPLES, HITM, LCL_HITM, RMT_HITM];

/// Lines that cannot be told apart from run to run are one finding.
pub fn all(report: &Report, per: Per) -> Vec<Finding> {
    if report.samples == 0 {
        let unknown = Finding::new(FindingKind::Line, "the report");
        return vec![FIELDS.iter().fold(unknown, |it, field| it.with(*field, Value::NotMeasured))];
    }
    let mut alike = HashMap::<_, Vec<_>>::new();
    report.lines.iter().for_each(|line| alike.entry(line.identity()).or_default().push(line));
    let groups = report.lines.iter().filter_map(|line| alike.remove_entry(&line.identity()));
    (groups.map(|(name, lines)| of_lines(name, &lines, report, per)))
        .chain(Finding::context(&report.counters, report.header.duration_ns, per))
        .collect()
}

fn of_lines(name: String, lines: &[&Line], report: &Report, per: Per) -> Finding {
    let samples: f64 = lines.iter().map(|line| line.samples as f64).sum();
    let share = 100.0 * samples / report.samples as f64;
    let transfers = |of: fn(Transfers) -> u64| {
        lines.iter().map(|line| Some(of(line.transfers?) as f64)).sum::<Option<f64>>()
    };
    let is = |kind| {
        let verdicts = lines.iter().filter_map(|line| line.verdict);
        verdicts.map(|verdict| verdict == kind || verdict == Verdict::Both).max()
    };
    let hitm = transfers(|it| it.hitm());
    // A share needs no duration, and does not depend on the rate of sampling.
    let size = match per {
        Per::Second => Reading::cost("share", Unit::Percent, [share]),
        Per::Run => Reading::cost("samples", Unit::Count, [samples]),
    };
    let runs = hitm.map(|hitm| [(hitm, report.header.duration_ns)]);
    let state = lines[0].verdict.map(|verdict| verdict.words().into());
    Finding { state, ..Finding::new(FindingKind::Line, name) }
        .with(FALSE_SHARING, is(Verdict::FalseSharing))
        .with(TRUE_SHARING, is(Verdict::TrueSharing))
        .with(SHARE, share)
        .with(SAMPLES, samples)
        .with(HITM, hitm)
        .with(LCL_HITM, transfers(|it| it.lcl_hitm))
        .with(RMT_HITM, transfers(|it| it.rmt_hitm))
        .compared_by([size])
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
