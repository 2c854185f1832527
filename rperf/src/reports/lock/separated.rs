//! The lock report for scripts: CSV, and the lines of perf's `-x`.

use super::report::{Blame, Grouping, Lock, Report};
use super::view::{Field, View};
use crate::output::csv;
use crate::output::csv::Csv;
use crate::text::units;

fn first_function(blames: &[Blame]) -> Option<&str> {
    blames.first()?.site.function.as_deref()
}

pub fn csv(report: &Report) -> Csv {
    use csv::Field as Cell;
    type Column = (&'static str, fn(&Lock) -> Cell);
    const COLUMNS: [Column; 29] = [
        ("name", |row| Cell::text(row.name.as_str())),
        ("scope", |row| Cell::text(row.scope.as_str())),
        ("type", |row| Cell::text(row.kind.as_str())),
        ("acquired", |row| Cell::measured(row.figures.acquired)),
        ("contended", |row| Cell::number(row.figures.contended)),
        ("wait_total_ns", |row| Cell::number(row.figures.wait_ns.total)),
        ("wait_avg_ns", |row| Cell::number(row.figures.wait_ns.avg)),
        ("wait_min_ns", |row| Cell::number(row.figures.wait_ns.min)),
        ("wait_max_ns", |row| Cell::number(row.figures.wait_ns.max)),
        ("wait_p50_ns", |row| Cell::number(row.figures.wait_ns.p50)),
        ("wait_p99_ns", |row| Cell::number(row.figures.wait_ns.p99)),
        ("failed", |row| Cell::measured(row.figures.failed)),
        ("timed_out", |row| Cell::number(row.figures.timed_out)),
        ("returned_at_once", |row| Cell::measured(row.figures.returned_at_once)),
        ("open", |row| Cell::number(row.figures.open.count)),
        ("open_wait_ns", |row| Cell::number(row.figures.open.wait_ns)),
        ("spin_ns", |row| Cell::measured(row.figures.spin_ns)),
        ("spin_cycles", |row| Cell::measured(row.figures.spin_cycles)),
        ("spin_instructions", |row| Cell::measured(row.figures.spin_instructions)),
        ("hold_total_ns", |row| Cell::measured(row.figures.hold_ns.map(|holds| holds.total))),
        ("estimated", |row| Cell::number(row.figures.estimated)),
        ("address", |row| Cell::measured(row.address)),
        ("pid", |row| Cell::measured(row.pid)),
        ("tid", |row| Cell::measured(row.thread.as_ref().map(|thread| thread.tid))),
        ("cgroup", |row| Cell::text(row.cgroup.as_deref())),
        ("waiter", |row| Cell::text(first_function(&row.waiters))),
        ("waiter_comm", |row| {
            Cell::text(row.waiters.first().and_then(|blame| blame.site.comm.as_deref()))
        }),
        ("holder", |row| Cell::text(first_function(&row.holders))),
        ("holder_comm", |row| {
            Cell::text(row.holders.first().and_then(|blame| blame.site.comm.as_deref()))
        }),
    ];
    let rows = report.locks.iter().chain(&report.unclassified);
    Csv {
        columns: COLUMNS.iter().map(|(name, _)| *name).collect(),
        rows: rows.map(|row| COLUMNS.iter().map(|(_, cell)| cell(row)).collect()).collect(),
    }
}

/// perf's fields in perf's order, and the lock's name after them.
pub fn perf_lines(report: &Report, view: &View, separator: &str) -> String {
    const USUAL: [Field; 4] = [Field::Contended, Field::WaitTotal, Field::WaitMax, Field::AvgWait];
    let fields = if view.fields.is_empty() { &USUAL[..] } else { &view.fields };
    // These lines have no quoting, so a separator inside a name would shift the fields after it.
    let text =
        |text: &str| csv::Field::text(text.replace(separator, "_").as_str()).as_str().to_owned();
    let number = |number: Option<String>| number.unwrap_or_default();
    let labels = |row: &Lock| match view.grouping {
        Grouping::Class => vec![
            text(&row.kind),
            text(first_function(&row.waiters).unwrap_or_default()),
            text(&row.name),
        ],
        Grouping::Address => vec![
            number(row.address.map(|at| format!("{:x}", at.0))),
            text(&row.name),
            text(&row.kind),
        ],
        Grouping::Thread => {
            vec![number(row.thread.as_ref().map(|thread| thread.tid.to_string())), text(&row.name)]
        }
        Grouping::Cgroup => vec![text(&row.name)],
    };
    let label_headings: &[&str] = match view.grouping {
        Grouping::Class => &["type", "caller", "name"],
        Grouping::Address => &["address", "symbol", "type"],
        Grouping::Thread => &["pid", "comm"],
        Grouping::Cgroup => &["cgroup"],
    };
    let between = format!("{separator} ");
    let mut lines = Vec::new();
    if !view.quiet {
        let headings: Vec<_> = fields
            .iter()
            .map(|field| field.heading())
            .chain(label_headings.iter().copied())
            .collect();
        lines.push(format!("# output: {}", headings.join(&between)));
    }
    for row in &report.locks {
        let figures = fields
            .iter()
            .map(|field| number(field.of(&row.figures).map(|value| value.to_string())));
        lines.push(figures.chain(labels(row)).collect::<Vec<_>>().join(&between));
    }
    if !report.header.lost.is_empty() {
        lines.push(format!("# {}", text(&units::losses(&report.header.lost))));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}
