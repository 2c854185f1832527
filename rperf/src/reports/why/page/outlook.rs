//! The page's sections on what is no loss: the work, the critical path, and the limits to come.

use maud::{Markup, html};

use crate::output::html::grid::{Cell, grid};
use crate::output::units::Unit;
use crate::reports::why::report::{Cause, Kind, Limit, Report, Step, Work, cores};
use crate::reports::why::sites::describe;

pub fn work(report: &Report) -> Markup {
    let all_ns = report.work.iter().fold(0, |sum: u64, it| sum.saturating_add(it.cpu_ns));
    let all_ns = all_ns.max(report.budget_ns.get(&Kind::Work).copied().unwrap_or(0));
    let row = |work: &Work| {
        [
            ("Function", Cell::text(&*describe(&work.site, true))),
            ("share", Cell::share(work.cpu_ns, all_ns)),
            ("CPU time", Cell::time(work.cpu_ns).estimated(true)),
            ("in the kernel", Cell::share(work.kernel_ns, work.cpu_ns)),
        ]
    };
    html! { @if !report.work.is_empty() {
        section { h2 { "What the CPU time went to" } (grid(report.work.iter().map(row))) }
    } }
}

pub fn steps(report: &Report) -> Markup {
    let row = |step: &Step| {
        [
            ("Process", Cell::text(&*step.command)),
            ("pid", Cell::shown_as(step.pid.to_string(), Some(step.pid.into()))),
            ("from", Cell::time(step.start_ns)),
            ("to", Cell::time(step.end_ns)),
            ("on the path", Cell::time(step.critical_ns)),
            ("share of the run", Cell::share(step.critical_ns, report.header.duration_ns)),
        ]
    };
    html! { @if !report.steps.is_empty() {
        section { h2 { "The critical path" } (grid(report.steps.iter().map(row))) }
    } }
}

pub fn limits(report: &Report) -> Markup {
    let row = |limit: &Limit| {
        let (range, culprit) = (limit.max_cores, limit.culprits.first());
        [
            ("What is full", Cell::text(&*Cause::new(limit.kind, &limit.name).label())),
            ("at cores", Cell::figure(range.likely, Unit::Ratio).estimated(true)),
            ("range", Cell::text(&*format!("{} to {}", cores(range.low), cores(range.high)))),
            ("because of", Cell::text(culprit.map(|it| describe(&it.site, true)).as_deref())),
        ]
    };
    html! { @if let Some(horizon) = report.limit_horizon {
        section {
            h2 { "How many cores it could use" }
            (grid(report.limits.iter().map(row)))
            p.quiet {
                "This run could show a limit of up to " (cores(horizon)) " cores"
                @if report.limits.is_empty() { ", and found none" }
                ". That is a ceiling: memory bandwidth, shared caches and NUMA can only lower it."
            }
        }
    } }
}
