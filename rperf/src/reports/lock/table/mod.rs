//! The lock report for people. The first screen is the answer.

mod blocked;
pub mod details;
pub mod distribution;
mod idle;

use super::cost;
use super::report::{Grouping, Lock, Report, Scope};
use super::view::{Field, View};
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::sources::counters;
use crate::text::units;
use crate::text::{fit, paragraph, printable};

/// How many rows, and how many locks' details, are shown without `-E`.
const USUAL_ROWS: usize = 20;
const USUAL_DETAILS: usize = 5;
/// A lock that took less than this part of one thread's time explains nothing.
const WORTH_DETAILS: u64 = 200;
/// The shortest wait is left out for a name that is longer than usual, and does not fit.
const USUAL_NAME: usize = 24;
const WIDTH_OF_FIGURES: usize = 75;
const UNCLASSIFIED_ROWS: usize = 5;

pub fn page(report: &Report, view: &View, style: Style) -> String {
    let shown = &report.locks[..report.locks.len().min(view.entries.unwrap_or(USUAL_ROWS))];
    let lost = paragraph(&units::losses(&report.header.lost), style.width);
    if view.quiet {
        let rows = rows(shown, view, style)
            .lines()
            .skip(1)
            .map(|line| format!("{line}\n"))
            .collect::<String>();
        return if report.header.lost.is_empty() { rows } else { rows + &lost };
    }
    let mut sections = vec![title(report, view, style), blocked::deadlocks(report, style)];
    sections.push(match report.locks.len() - shown.len() {
        _ if shown.is_empty() => paragraph(&no_contention(report, view), style.width),
        0 => rows(shown, view, style),
        more => {
            rows(shown, view, style)
                + &style.dim(&format!("and {more} more, which -E shows"))
                + "\n"
        }
    });
    let is_asked = view.entries.is_some() || view.is_filtered() || view.histogram || view.stacks;
    let least_ns = if is_asked { 0 } else { report.header.duration_ns / WORTH_DETAILS };
    let detailed = shown
        .iter()
        .filter(|row| row.figures.lost_time_ns() > least_ns || row.figures.hold_ns.is_some());
    sections.extend(
        detailed
            .take(view.entries.unwrap_or(USUAL_DETAILS))
            .map(|row| details::of(row, report, view, style)),
    );
    if view.owners {
        sections.push(details::owners(report, style));
    }
    sections.extend([blocked::threads(report, style), unclassified(report, view, style)]);
    if view.idle {
        sections.extend(idle::details(report, view, style));
    }
    sections.push(idle::summary(report, view, style) + &legend(shown, style) + &lost);
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn title(report: &Report, view: &View, style: Style) -> String {
    let header = &report.header;
    let mut title =
        format!("Lock contention in {}, {}", header.target, units::duration(header.duration_ns));
    title.extend(header.host.cpus.map(|cpus| format!(", {}", units::counted(cpus.into(), "CPU"))));
    let mut notes: Vec<_> = counters::summary(&report.counters).into_iter().collect();
    notes.extend(cost::remarks(report, view.shows_all(report)));
    if report.min_wait_ns > 0 {
        notes.push(format!("Waits under {} are left out.", units::duration(report.min_wait_ns)));
    }
    if !view.callers.is_empty() {
        notes.push(
            "These locks have a waiter that -S matches. Their figures count all of their waiters."
                .into(),
        );
    }
    let notes = notes.iter().map(|note| paragraph(note, style.width));
    style.bold(&fit(&printable(&title), style.width)) + "\n" + &notes.collect::<String>()
}

fn no_contention(report: &Report, view: &View) -> String {
    let locks = match report.traced[..] {
        [Scope::Kernel] => "a kernel lock",
        [Scope::User] => "a user-space lock",
        _ => "a lock",
    };
    let filtered = if view.is_filtered() { " that the filters let through" } else { "" };
    match report.header.lost.is_empty() && report.unclassified.is_empty() {
        true if report.traced.contains(&Scope::Kernel) => format!(
            "No contention: no thread waited for {locks}{filtered}. The kernel does not report \
             every short spin, such as that of a spinlock's first waiter."
        ),
        true => format!("No contention: no thread waited for {locks}{filtered}."),
        false => format!(
            "No contention was recognised on {locks}{filtered}, but not all was seen: read on."
        ),
    }
}

fn rows(locks: &[Lock], view: &View, style: Style) -> String {
    use Field::*;
    let is_by_lock = matches!(view.grouping, Grouping::Class | Grouping::Address);
    let has_user = is_by_lock && locks.iter().any(|row| row.scope == Scope::User);
    let mut fields = view.fields.clone();
    if fields.is_empty() {
        // A column of dashes gives way when the room is needed for the scope or the address.
        let is_tight = has_user || view.grouping != Grouping::Class;
        fields.extend(
            (!is_tight || locks.iter().any(|row| row.figures.acquired.is_some()))
                .then_some(Acquired),
        );
        fields.extend([Contended, AvgWait, WaitTotal, WaitMax]);
        let longest = locks.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
        let lacks_room = longest > style.width.saturating_sub(WIDTH_OF_FIGURES).max(USUAL_NAME);
        fields.extend(if view.grouping == Grouping::Address || lacks_room {
            &[WaitP99][..]
        } else {
            &[WaitMin, WaitP99]
        });
    }
    type Label = (Column<'static>, fn(&Lock) -> String);
    let mut labels: Vec<Label> = vec![(Column::Text("Name"), |row| row.name.clone())];
    match view.grouping {
        Grouping::Address => labels.push((Column::Word("address"), |row| {
            row.address.map_or("(others)".into(), |address| format!("{:x}", address.0))
        })),
        Grouping::Thread => labels.push((Column::Number("tid"), |row| {
            units::or_dash(row.thread.as_ref(), |thread| thread.tid.to_string())
        })),
        Grouping::Class | Grouping::Cgroup => {}
    }
    // An address tells its scope by itself.
    if has_user && view.grouping == Grouping::Class {
        labels.push((Column::Word("scope"), |row| row.scope.as_str().into()));
    }
    labels.push((Column::Word("type"), |row| row.kind.to_string()));
    let columns = labels
        .iter()
        .map(|label| label.0)
        .chain(fields.iter().map(|field| Column::Number(field.heading())));
    let cells = |row: &Lock| {
        let labels = labels.iter().map(|label| label.1(row));
        labels.chain(fields.iter().map(|field| cell(*field, row))).collect()
    };
    table(&columns.collect::<Vec<_>>(), &locks.iter().map(cells).collect::<Vec<_>>(), 0, style)
}

pub fn cell(field: Field, row: &Lock) -> String {
    let mark = if row.figures.estimated && matches!(field, Field::Contended | Field::WaitTotal) {
        "~"
    } else {
        ""
    };
    units::or_dash(field.of(&row.figures), |value| match field {
        Field::Acquired | Field::Contended => format!("{mark}{}", units::count(value)),
        _ => format!("{mark}{}", units::duration(value)),
    })
}

fn unclassified(report: &Report, view: &View, style: Style) -> String {
    if report.unclassified.is_empty() {
        return String::new();
    }
    let cells = |row: &Lock| {
        let open =
            units::or_dash(Some(row.figures.open.count).filter(|open| *open > 0), units::count);
        vec![
            row.name.clone(),
            units::count(row.figures.contended),
            open,
            units::duration(row.figures.lost_time_ns()),
        ]
    };
    let shown = report.unclassified.iter().take(view.entries.unwrap_or(UNCLASSIFIED_ROWS));
    let columns = [
        Column::Text("Name"),
        Column::Number("waits"),
        Column::Number("open"),
        Column::Number("total wait"),
    ];
    let places = units::counted(report.unclassified.len() as u64, "place");
    let heading =
        format!("Unclassified: futex waits in {places} that may be locks or idle threads");
    style.bold(&heading) + "\n" + &table(&columns, &shown.map(cells).collect::<Vec<_>>(), 2, style)
}

fn legend(shown: &[Lock], style: Style) -> String {
    let is_estimated = |row: &Lock| {
        row.figures.estimated || row.waiters.iter().chain(&row.holders).any(|blame| blame.estimated)
    };
    let notes = [
        (
            shown.iter().any(|row| row.name.ends_with("()")),
            "name() is a lock known by the function that takes it.",
        ),
        (shown.iter().any(is_estimated), "~ is an estimate from sampled stacks."),
    ];
    match notes.iter().filter(|note| note.0).map(|note| note.1).collect::<Vec<_>>().join(" ") {
        legend if legend.is_empty() => legend,
        legend => style.dim(&legend) + "\n",
    }
}
