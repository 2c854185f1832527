//! The ways in which a stat report is laid out.

use super::report::{Interval, Report};
use super::{csv, script, table};
use crate::output::Render;
use crate::output::csv::Csv;
use crate::output::style::Style;
use crate::report::Header;
use crate::report::counter::Counter;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    #[default]
    People,
    /// perf's `-x`, with its separator.
    Separated(String),
    /// perf's `-j`.
    JsonLines,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub layout: Layout,
    /// Leaves the commas out of large numbers.
    pub bare_numbers: bool,
    /// The date for the comment with which perf starts a file.
    pub started_on: Option<String>,
    /// The intervals were written as they ended, so no text is left to show.
    pub already_shown: bool,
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

impl Render for Report {
    type View = View;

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

    fn csv(&self, _view: &View) -> Csv {
        csv::report(self)
    }
}
