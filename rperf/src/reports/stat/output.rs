//! A stat report in each format.

use anyhow::Result;

use super::flags::LayoutArgs;
use super::report::{Interval, Report, SCHEMA};
use super::view::{Layout, View};
use super::{csv, findings, page, script, table};
use crate::output;
use crate::output::csv::Csv;
use crate::output::finding::{Field, Finding, Per};
use crate::output::html::Page;
use crate::output::style::Style;
use crate::schema::Header;
use crate::schema::counter::Counter;
use crate::text::units::Unit;

impl output::Report for Report {
    const SCHEMA: &str = SCHEMA;
    const FIELDS: &[Field] = findings::FIELDS;

    type View = View;
    type Flags = LayoutArgs;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, view: &View, style: Style) -> String {
        if view.already_shown {
            String::new()
        } else if !self.intervals.is_empty() {
            let intervals = self.intervals.iter().enumerate();
            intervals.map(|(index, interval)| view.interval(interval, index == 0, style)).collect()
        } else if view.layout == Layout::People {
            table::report(self, view, style)
        } else {
            view.preamble() + &view.lines(&self.events, None, self.runs > 1, style)
        }
    }

    fn csv(&self, _: &View) -> Csv {
        csv::report(self)
    }

    fn page(&self, _: &View) -> Page {
        page::page(self)
    }

    fn has_fixed_findings(&self) -> bool {
        true
    }

    fn findings(&self, per: Per) -> Vec<Finding> {
        findings::all(self, per)
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        Report::merge(self, other);
        Ok(())
    }

    fn other_field(name: &str) -> Option<(String, Unit)> {
        Some(findings::event_field(name))
    }

    /// Only a command that was counted from its start to its end has times of its own.
    fn is_fixed_work(&self) -> bool {
        self.user_ns.is_some()
    }
}

impl View {
    pub fn interval(&self, interval: &Interval, is_first: bool, style: Style) -> String {
        let heading = match self.layout {
            _ if !is_first => String::new(),
            Layout::People => table::interval_heading(&interval.events),
            _ => self.preamble(),
        };
        heading + &self.lines(&interval.events, Some(interval.time_ns), false, style)
    }

    fn preamble(&self) -> String {
        self.started_on.as_ref().map(|date| format!("# started on {date}\n\n")).unwrap_or_default()
    }

    fn lines(
        &self,
        events: &[Counter],
        time_ns: Option<u64>,
        repeated: bool,
        style: Style,
    ) -> String {
        match &self.layout {
            Layout::People => table::lines(events, time_ns, self, style),
            Layout::Separated(separator) => script::separated(events, time_ns, repeated, separator),
            Layout::JsonLines => script::json_lines(events, time_ns, repeated),
        }
    }
}
