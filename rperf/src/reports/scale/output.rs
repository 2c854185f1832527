//! A scale report in each format.

use anyhow::{Result, ensure};

use super::report::{Point, Report, SCHEMA};
use super::{findings, page, table};
use crate::output::csv::{self, Csv};
use crate::output::finding::{Field, Finding, Per};
use crate::output::html::Page;
use crate::output::style::Style;
use crate::output::{self, NoFlags};
use crate::schema::Header;

/// Above any ratio of two times or throughputs that rperf accepts.
const LARGEST_FIGURE: f64 = 1e40;

impl output::Report for Report {
    const SCHEMA: &str = SCHEMA;
    const FIELDS: &[Field] = findings::FIELDS;

    type View = NoFlags;
    type Flags = NoFlags;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, _: &NoFlags, style: Style) -> String {
        table::report(self, style)
    }

    fn csv(&self, _: &NoFlags) -> Csv {
        let columns =
            "cpus runs elapsed_ns cpu_ns throughput speedup efficiency_percent error_percent";
        let row = |point: &Point| {
            vec![
                csv::Field::number(point.cpus),
                csv::Field::number(point.runs),
                csv::Field::number(point.elapsed_ns),
                csv::Field::number(point.cpu_ns),
                csv::Field::measured(point.throughput),
                csv::Field::number(point.speedup),
                csv::Field::number(point.efficiency_percent),
                csv::Field::measured(point.error_percent),
            ]
        };
        Csv { columns: columns.split(' ').collect(), rows: self.points.iter().map(row).collect() }
    }

    fn page(&self, _: &NoFlags) -> Page {
        page::page(self)
    }

    fn has_fixed_findings(&self) -> bool {
        true
    }

    fn findings(&self, _: Per) -> Vec<Finding> {
        findings::all(self)
    }

    fn validate(&self) -> Result<()> {
        let is_rising = self.points.is_sorted_by(|a, b| a.cpus < b.cpus);
        let starts = self.points.first().is_some_and(|first| first.cpus > 0);
        ensure!(starts && is_rising, "its points do not have rising counts of CPUs");
        let ranges =
            self.forecast.iter().flat_map(|it| [it.speedup, it.peak_cpus, it.peak_speedup]);
        let ranges = ranges.chain(self.ceiling.iter().map(|it| it.speedup));
        let of_point = |point: &Point| {
            let own = [point.speedup, point.efficiency_percent, point.error_percent.unwrap_or(0.0)];
            Vec::from_iter(own.into_iter().chain(point.gap.iter().map(|part| part.speedup)))
        };
        let mut figures = (self.points.iter().flat_map(of_point))
            .chain(ranges.flat_map(|range| [range.low, range.likely, range.high]));
        ensure!(figures.all(|it| (0.0..LARGEST_FIGURE).contains(&it)), "a speedup is impossible");
        self.points.iter().flat_map(|point| &point.why).try_for_each(output::Report::validate)
    }

    fn blind_spot(&self, field: &str, _: Option<f64>) -> Option<String> {
        findings::blind_spot(self, field)
    }

    fn disturbance(&self) -> Option<String> {
        findings::disturbance(self)
    }

    fn is_fixed_work(&self) -> bool {
        true
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        findings::caveat(self, other)
    }
}
