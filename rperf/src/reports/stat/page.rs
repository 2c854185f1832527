//! The page of a stat report.

use maud::{Markup, html};

use super::figures;
use super::report::Report;
use crate::output::html::Page;
use crate::output::html::grid::{Cell, grid};
use crate::schema::counter::Counter;
use crate::text::units::{Unit, counted, duration};

/// Each counter comes with the end of its interval, if it has one.
fn counters<'a>(counters: impl Iterator<Item = (Option<u64>, &'a Counter)>) -> Markup {
    grid(counters.map(|(time_ns, counter)| {
        let value = match (figures::value(counter), figures::unit(counter)) {
            (Err(why), _) => Cell::shown_as(why.into(), None),
            (_, "ns" | "msec") => Cell::figure(counter.value, Unit::Ns),
            (_, "") => Cell::figure(counter.value, Unit::Count),
            (Ok(value), unit) => Cell::shown_as(format!("{value:.2} {unit}"), Some(value)),
        };
        let ratios = counter.metrics.iter().map(|it| format!("{} {}", figures::ratio(it), it.unit));
        let error = counter.error_percent.map(|percent| format!("± {percent:.2}%"));
        [
            ("Time", Cell::time(time_ns)),
            ("Event", Cell::text(&*counter.label())),
            ("count", value.estimated(counter.estimated)),
            ("error", Cell::shown_as(error.unwrap_or_default(), counter.error_percent)),
            ("ratios", Cell::text(&*ratios.collect::<Vec<_>>().join(", "))),
            ("counted for", Cell::figure(counter.running_percent, Unit::Percent)),
        ]
    }))
}

pub fn page(report: &Report) -> Page {
    let times =
        [("elapsed", Some(report.elapsed_ns)), ("user", report.user_ns), ("sys", report.system_ns)];
    let intervals = report
        .intervals
        .iter()
        .flat_map(|it| it.events.iter().map(|event| (Some(it.time_ns), event)));
    let body = html! {
        section {
            @if report.runs > 1 { p { "Means over " (counted(report.runs.into(), "run")) ", with their standard errors." } }
            dl.figures { @for (name, ns) in times { @if let Some(ns) = ns { div { dt { (name) } dd { (duration(ns)) } } } } }
            (counters(report.events.iter().map(|event| (None, event))))
        }
        @if !report.intervals.is_empty() { section { h2 { "Intervals" } (counters(intervals)) } }
    };
    Page { title: format!("Counters for {}", report.title), body }
}
