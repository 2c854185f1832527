//! The page of a lock report.

use maud::{Markup, html};

use super::cost;
use super::profiles::waiters_and_holders;
use super::report::{Blame, Blocked, Deadlock, Grouping, Histogram, Lock, Report, Thread};
use super::table::cell;
use super::table::details::by_line;
use super::table::distribution::doublings;
use super::view::{Field, View};
use crate::output::html::grid::{Cell, grid};
use crate::output::html::{Page, Text, flame};
use crate::text::units::{count, counted, duration};

/// All locks are in the first table; these many are shown in detail.
const MOST_DETAILS: usize = 50;
const MOST_SITES: usize = 10;

pub fn page(report: &Report, view: &View) -> Page {
    let [waiters, holders] = waiters_and_holders(report);
    let detailed =
        report.locks.iter().enumerate().filter(|(index, lock)| has_details(*index, lock));
    let body = html! {
        @for deadlock in &report.deadlocks { (cycle(deadlock)) }
        section {
            @if let Some(summary) = crate::sources::counters::summary(&report.counters) { p { (Text(&summary)) } }
            @for remark in cost::remarks(report, view.shows_all(report)) { p { (Text(&remark)) } }
            @if report.min_wait_ns > 0 { p { "Waits under " (duration(report.min_wait_ns)) " are left out." } }
            @if view.is_filtered() { p { "Only the locks that pass the filters are shown." } }
            @if report.locks.is_empty() { p { "No contention was found." } }
            (locks(&report.locks, view, true))
        }
        (flame::graph(&holders, "Who held the locks", "holders"))
        (flame::graph(&waiters, "Who waited", "waiters"))
        @for (index, lock) in detailed { section id={ "lock" (index) } { (details(lock, report)) } }
        @if !report.blocked.is_empty() {
            section { h2 { "Still blocked at the end" } (grid(report.blocked.iter().map(blocked))) }
        }
        @for (heading, rows) in [("Unclassified: locks or idle threads", &report.unclassified), ("Idle, or waiting for a signal", &report.idle)] {
            @if !rows.is_empty() { section { h2 { (heading) } (locks(rows, view, false)) } }
        }
    };
    Page { title: format!("Lock contention in {}", report.header.target), body }
}

fn has_details(index: usize, lock: &Lock) -> bool {
    index < MOST_DETAILS && lock.figures.lost_time_ns() > 0
}

fn locks(rows: &[Lock], view: &View, linked: bool) -> Markup {
    use Field::*;
    let usual = [Acquired, Contended, AvgWait, WaitTotal, WaitMax, WaitMin, WaitP99];
    let fields = if view.fields.is_empty() { &usual[..] } else { &view.fields };
    let longest = rows.iter().map(|row| row.figures.wait_ns.total).max().unwrap_or(0);
    grid(rows.iter().enumerate().map(|(index, row)| {
        let link = (linked && has_details(index, row)).then(|| format!("lock{index}"));
        let tid = row.thread.as_ref().filter(|_| view.grouping == Grouping::Thread);
        let address = row.address.filter(|_| view.grouping == Grouping::Address);
        let labels = [
            ("Name", Cell::text(&*row.name).link(link)),
            ("tid", Cell::text(tid.map(|thread| thread.tid.to_string()).as_deref())),
            ("scope", Cell::text(row.scope.as_str())),
            ("type", Cell::text(&*row.kind)),
            ("address", Cell::text(address.map(String::from).as_deref())),
        ];
        let figures = fields.iter().map(move |field| {
            let figure =
                Cell::shown_as(cell(*field, row), field.of(&row.figures).map(|it| it as f64));
            (
                field.heading(),
                if *field == WaitTotal { figure.bar_to(longest as f64) } else { figure },
            )
        });
        let open = Some(row.figures.open.wait_ns).filter(|ns| *ns > 0);
        labels.into_iter().chain(figures).chain([("open waits", Cell::time(open))])
    }))
}

fn details(lock: &Lock, report: &Report) -> Markup {
    let waiting = lock.figures.lost_time_ns() as f64 / report.header.duration_ns as f64;
    html! {
        h2 { (Text(&lock.name)) " " span.tag { (Text(&lock.kind)) } }
        p {
            "Threads waited " (duration(lock.figures.lost_time_ns())) " in all"
            @if waiting.is_finite() && waiting >= 0.01 { ": on average " (format!("{waiting:.2}")) " were waiting" }
            "."
        }
        (histogram(&lock.figures.histogram))
        (sites("Held by", "wait caused", &lock.holders))
        (sites("Waited in", "wait", &lock.waiters))
    }
}

/// A bar for each doubling, above the shortest wait that it holds.
fn histogram(histogram: &Histogram) -> Markup {
    let bars = doublings(histogram);
    let Some(most) = bars.iter().map(|(_, waits)| *waits).max() else { return html! {} };
    let rough = |ns: u64| {
        let text = duration(ns);
        let (number, unit) = text.split_once(' ').unwrap_or_default();
        let number: f64 = number.parse().unwrap_or_default();
        format!("{number:.*} {unit}", usize::from(number < 10.0 && unit != "ns"))
    };
    html! {
        div.histogram role="img" aria-label="Waits by their length" {
            @for (from, waits) in bars {
                div.empty[waits == 0] title={ (counted(waits, "wait")) " from " (duration(from)) " to " (duration(from.saturating_mul(2))) } {
                    @if waits > 0 { b { (count(waits)) } }
                    i style=(format!("--bar:{:.3}", waits as f64 / most as f64)) {}
                    span { (rough(from)) }
                }
            }
        }
    }
}

fn sites(heading: &'static str, amount: &'static str, blames: &[Blame]) -> Markup {
    let whole = blames.iter().map(|blame| blame.wait_ns.total).fold(0, u64::saturating_add);
    let lines = by_line(blames);
    let rows = lines.iter().take(MOST_SITES).map(
        |Blame { site, wait_ns, contended, estimated, .. }| {
            [
                (heading, Cell::text(site.function.as_deref().unwrap_or("(no stack)"))),
                ("source", Cell::path(site.source.as_deref())),
                ("thread", Cell::text(site.comm.as_deref())),
                ("contended", Cell::count(*contended).estimated(*estimated)),
                (amount, Cell::time(wait_ns.total).estimated(*estimated)),
                ("share", Cell::share(wait_ns.total, whole).estimated(*estimated)),
            ]
        },
    );
    html! {
        (grid(rows))
        @if lines.len() > MOST_SITES { p.quiet { "and " (lines.len() - MOST_SITES) " more, which the flame graph shows" } }
    }
}

fn blocked(thread: &Blocked) -> [(&'static str, Cell); 6] {
    let over = if thread.before_start { "over " } else { "" };
    let waited = format!("{over}{}", duration(thread.waited_ns));
    [
        (
            "Thread",
            Cell::text(&*Thread { tid: thread.tid, comm: thread.site.comm.clone() }.to_string()),
        ),
        ("waited", Cell::shown_as(waited, Some(thread.waited_ns as f64))),
        ("for", Cell::text(&*thread.lock)),
        ("in", Cell::text(thread.site.function.as_deref())),
        ("source", Cell::path(thread.site.source.as_deref())),
        ("owner", Cell::text(thread.owner.as_ref().map(Thread::to_string).as_deref())),
    ]
}

fn cycle(deadlock: &Deadlock) -> Markup {
    let owners = deadlock.threads.iter().cycle().skip(1);
    html! {
        section.warning {
            h2 { @if deadlock.confirmed { "Deadlock" } @else { "Possible deadlock" } }
            @for ((thread, lock), owner) in deadlock.threads.iter().zip(&deadlock.locks).zip(owners) {
                p {
                    (Text(&thread.to_string())) " waits for " (Text(lock))
                    @if deadlock.confirmed { ", held by " (Text(&owner.to_string())) }
                }
            }
        }
    }
}
