//! The four kinds of benchmark result in each format.

use anyhow::{Result, ensure};

use super::cores::{self, CoreLatency, MOST_CPUS};
use super::findings::{self, LATENCY, LOCAL_MEMORY, THREAD_SPEED, TOTAL_SPEED};
use super::flags::View;
use super::matrix::{self, MOST_NODES, Matrix};
use super::page;
use super::report::{self, Report};
use super::suite::{self, Suite};
use crate::output::csv::Csv;
use crate::output::finding::{Field, Finding, Per};
use crate::output::html::Page;
use crate::output::style::Style;
use crate::output::{self, Format, NoFlags};
use crate::schema::Header;
use crate::text::printable;

impl output::Report for Report {
    const SCHEMA: &str = report::SCHEMA;
    const FORMATS: &[Format] = &[Format::Perf];
    const FIELDS: &[Field] = &[TOTAL_SPEED, THREAD_SPEED, LOCAL_MEMORY];

    type View = View;
    type Flags = View;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, view: &View, style: Style) -> String {
        self.text(view, style)
    }

    fn csv(&self, _: &View) -> Csv {
        self.csv_rows()
    }

    fn page(&self, _: &View) -> Page {
        page::run(self)
    }

    fn has_fixed_findings(&self) -> bool {
        true
    }

    fn findings(&self, _: Per) -> Vec<Finding> {
        let run = findings::of_run(&self.workload.summary(), self);
        vec![Finding { class: Some("bandwidth".into()), ..run }]
    }

    fn perf_lines(&self, view: &View) -> String {
        self.perf_lines_of("main", view)
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        let [ours, theirs] = [self, other]
            .map(|it| format!("{}, {}", it.workload.summary(), it.workload.access.words()));
        Ok(difference(&ours, &theirs))
    }
}

impl output::Report for Suite {
    const SCHEMA: &str = suite::SCHEMA;
    const FORMATS: &[Format] = &[Format::Perf];
    const FIELDS: &[Field] = &[TOTAL_SPEED, THREAD_SPEED, LOCAL_MEMORY];

    type View = View;
    type Flags = View;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, view: &View, style: Style) -> String {
        self.text(view, style)
    }

    fn csv(&self, _: &View) -> Csv {
        self.csv_rows()
    }

    fn page(&self, _: &View) -> Page {
        page::suite(self)
    }

    fn has_fixed_findings(&self) -> bool {
        true
    }

    fn findings(&self, _: Per) -> Vec<Finding> {
        self.runs.iter().map(|run| findings::of_run(&run.name, &run.report)).collect()
    }

    fn perf_lines(&self, view: &View) -> String {
        self.runs.iter().map(|run| run.report.perf_lines_of(&printable(&run.name), view)).collect()
    }
}

impl output::Report for Matrix {
    const SCHEMA: &str = matrix::SCHEMA;
    const FIELDS: &[Field] = &[TOTAL_SPEED, LATENCY];

    type View = NoFlags;
    type Flags = NoFlags;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, _: &NoFlags, style: Style) -> String {
        self.text(style)
    }

    fn csv(&self, _: &NoFlags) -> Csv {
        self.csv_rows()
    }

    fn page(&self, _: &NoFlags) -> Page {
        page::matrix(self)
    }

    fn has_fixed_findings(&self) -> bool {
        true
    }

    fn findings(&self, _: Per) -> Vec<Finding> {
        self.cells.iter().flat_map(findings::of_cell).collect()
    }

    fn validate(&self) -> Result<()> {
        let mut nodes = self.cells.iter().flat_map(|cell| [cell.cpu_node, cell.memory_node]);
        ensure!(nodes.all(|node| node < MOST_NODES), "Linux has no node above {MOST_NODES}");
        Ok(())
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        Ok(difference(self.access.words(), other.access.words()))
    }
}

impl output::Report for CoreLatency {
    const SCHEMA: &str = cores::SCHEMA;
    const FIELDS: &[Field] = &[LATENCY];

    type View = NoFlags;
    type Flags = NoFlags;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, _: &NoFlags, style: Style) -> String {
        self.text(style)
    }

    fn csv(&self, _: &NoFlags) -> Csv {
        self.csv_rows()
    }

    fn page(&self, _: &NoFlags) -> Page {
        page::cores(self)
    }

    fn has_fixed_findings(&self) -> bool {
        true
    }

    fn findings(&self, _: Per) -> Vec<Finding> {
        self.pairs.iter().map(findings::of_pair).collect()
    }

    fn validate(&self) -> Result<()> {
        ensure!(self.cpus.len() <= MOST_CPUS, "it has more than {MOST_CPUS} CPUs");
        Ok(())
    }
}

fn difference(ours: &str, theirs: &str) -> Option<String> {
    (ours != theirs).then(|| format!("the runs differ: {ours}; and {theirs}"))
}
