//! The page of a scale report.

use maud::{Markup, html};

use super::report::{Inflated, Point, Range, Report};
use super::words;
use crate::output::html::chart::{self, Speedup};
use crate::output::html::grid::{Cell, grid};
use crate::output::html::{Page, Text};
use crate::text::units::Unit;

pub fn page(report: &Report) -> Page {
    let row = |point: &Point| {
        [
            ("CPUs", Cell::count(u64::from(point.cpus))),
            ("runs", Cell::count(u64::from(point.runs))),
            ("time", Cell::time(point.elapsed_ns)),
            ("throughput", Cell::figure(point.throughput, Unit::Count)),
            ("CPU time", Cell::time(point.cpu_ns)),
            ("speedup", Cell::figure(point.speedup, Unit::Ratio)),
            ("error", Cell::figure(point.error_percent, Unit::Percent)),
            ("efficiency", Cell::figure(point.efficiency_percent, Unit::Percent).bar_to(100.0)),
        ]
    };
    let parts = report.points.iter().flat_map(|point| {
        words::notable_parts(report, point).map(|part| {
            [
                ("CPUs", Cell::count(u64::from(point.cpus))),
                (
                    "gap",
                    Cell::figure(part.speedup, Unit::Ratio)
                        .bar_to(report.ideal(point.cpus))
                        .estimated(true),
                ),
                ("kind", Cell::tag(part.kind.name())),
                ("lost to", Cell::text(&*words::cause(part))),
            ]
        })
    });
    let parts: Vec<_> = parts.collect();
    let inflated = |it: &Inflated| {
        [
            ("extra", Cell::time(it.extra_ns).estimated(true)),
            ("on top of", Cell::time(it.baseline_ns).estimated(true)),
            ("function", Cell::text(it.site.function.as_deref())),
            ("line", Cell::path(it.site.source.as_deref())),
            ("because of", Cell::text(&*words::explanation(it))),
        ]
    };
    let body = html! {
        section {
            h2 { (Text(&words::verdict(report))) }
            (curve(report))
            (grid(report.points.iter().map(row)))
            p.quiet { (Text(&words::forecast(report))) }
        }
        @if !parts.is_empty() { section { h2 { "The gap to the ideal" } (grid(parts)) } }
        @if let Some(sentence) = words::inflation(report) {
            section {
                h2 { "Inflation" }
                p { (sentence) }
                (grid(report.inflated.iter().map(inflated)))
                @if let Some(sentence) = words::memory(report) { p { (Text(&sentence)) } }
            }
        }
    };
    Page { title: format!("Scaling of {}", report.header.target), body }
}

fn curve(report: &Report) -> Markup {
    let measured = |&Point { cpus, speedup, error_percent, .. }: &Point| {
        let error = speedup * error_percent.unwrap_or(0.0) / 100.0;
        Speedup { cpus, low: speedup - error, likely: speedup, high: speedup + error }
    };
    let to = |cpus, Range { low, likely, high }| vec![Speedup { cpus, low, likely, high }];
    let law = report.forecast.iter().map(|it| ("forecast", to(it.cpus, it.speedup)));
    let ceiling = report.ceiling.iter().map(|it| ("ceiling", to(it.cpus, it.speedup)));
    let points: Vec<_> = report.points.iter().map(measured).collect();
    chart::speedup(&points, &Vec::from_iter(law.chain(ceiling)))
}
