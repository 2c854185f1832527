//! The waits that are for no lock.

use super::details;
use crate::output::style::Style;
use crate::reports::lock::report::{Kind, Lock, Report};
use crate::reports::lock::view::View;
use crate::text::paragraph;
use crate::text::units;

const USUAL_DETAILS: usize = 5;

/// With any other primitive, a program may wait for a lock that rperf has not recognised.
const NEVER_CONTENTION: [Kind; 4] = [Kind::Join, Kind::Barrier, Kind::Pool, Kind::Pause];

pub fn details(report: &Report, view: &View, style: Style) -> Vec<String> {
    let shown = report.idle.iter().take(view.entries.unwrap_or(USUAL_DETAILS));
    shown.map(|row| details::of_idle(row, report, view, style)).collect()
}

pub fn summary(report: &Report, view: &View, style: Style) -> String {
    let is_certain = |row: &&Lock| NEVER_CONTENTION.contains(&row.kind);
    let (certain, likely): (Vec<_>, Vec<_>) = report.idle.iter().partition(is_certain);
    let hint = if view.idle { "" } else { " --idle shows where, and who woke them." };
    let lines = [
        sum(&certain).map(|sum| format!("Idle, not contention: {sum}.")),
        sum(&likely).map(|sum| format!("Waiting for a signal: {sum}.{hint}")),
    ];
    lines.iter().flatten().map(|line| paragraph(line, style.width)).collect()
}

fn sum(rows: &[&Lock]) -> Option<String> {
    let sum = |of: fn(&&Lock) -> u64| rows.iter().map(of).fold(0, u64::saturating_add);
    let waits = sum(|row| row.figures.contended.saturating_add(row.figures.open.count));
    let mut kinds: Vec<&str> = Vec::new();
    for row in rows {
        kinds.extend((!kinds.contains(&row.kind.as_str())).then_some(row.kind.as_str()));
    }
    let (time, waits) =
        (units::duration(sum(|row| row.figures.lost_time_ns())), units::counted(waits, "wait"));
    (!rows.is_empty()).then(|| format!("{time} in {waits} ({})", kinds.join(", ")))
}
