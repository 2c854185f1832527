//! The page of a scale report.

use maud::html;

use super::report::{Point, Report};
use super::{chart, table};
use crate::output::html::grid::{Cell, grid};
use crate::output::html::{Page, Text};
use crate::output::units::Unit;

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
    let body = html! {
        section {
            h2 { (Text(&table::verdict(report))) }
            (chart::speedup(report))
            (grid(report.points.iter().map(row)))
            p.quiet { (table::forecast(report)) }
        }
    };
    Page { title: format!("Scaling of {}", report.header.target), body }
}
