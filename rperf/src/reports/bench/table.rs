//! A bandwidth run as a table, as perf's lines, and as CSV.

use std::fmt::Write;

use super::convergence::{Arrangement, Convergence};
use super::flags::View;
use super::report::{Report, Thread};
use crate::output::csv::{Csv, Field};
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::text::units::{duration, or_dash};

/// A figure under perf's name, in perf's unit.
pub struct Row {
    pub name: &'static str,
    pub value: Option<f64>,
    pub unit: &'static str,
    /// What perf prints after the figure under `-q`.
    quiet_label: &'static str,
}

fn row(name: &'static str, value: f64, unit: &'static str, quiet_label: &'static str) -> Row {
    Row { name, value: value.is_finite().then_some(value), unit, quiet_label }
}

pub fn percent(share: f64) -> String {
    format!("{share:.1}%")
}

impl Row {
    /// The figure and its unit, for people.
    pub fn text(&self) -> String {
        or_dash(self.value, |value| match self.unit {
            "secs" => duration((value * 1e9).round() as u64),
            "nsecs" => format!("{value:.4} ns"),
            unit => format!("{value:.3} {unit}"),
        })
    }

    fn perf_line(&self, owner: &str, unit_end: &str, quiet: bool) -> String {
        let value = or_dash(self.value, |value| format!("{value:.3}"));
        let unit = format!("{}{unit_end}", self.unit);
        match quiet {
            true => format!(" {value:>14} {}\n", self.quiet_label),
            false => format!(" {owner:<30} {value:>15}, {unit:<15} {}\n", self.name),
        }
    }
}

impl Report {
    #[rustfmt::skip]
    pub fn summary(&self) -> Vec<Row> {
        let times = || self.threads.iter().map(|thread| thread.runtime_ns as f64 / 1e9);
        let (max, min) = (times().fold(f64::NAN, f64::max), times().fold(f64::NAN, f64::min));
        let count = self.threads.len() as f64;
        let total = self.threads.iter().map(|thread| thread.bytes as f64 / 1e9).sum::<f64>();
        let latency = self.convergence.as_ref().map(|found| {
            let seconds = found.latency_ns.map_or(f64::NAN, |ns| ns as f64 / 1e9);
            row("NUMA-convergence-latency", seconds, "secs", "secs latency to NUMA-converge")
        });
        let rows = [
            row("runtime-max/thread", max, "secs", "secs slowest (max) thread-runtime"),
            row("runtime-min/thread", min, "secs", "secs fastest (min) thread-runtime"),
            row("runtime-avg/thread", times().sum::<f64>() / count, "secs", "secs average thread-runtime"),
            row("spread-runtime/thread", 50.0 * (max - min) / max, "%", "% difference between max/avg runtime"),
            row("data/thread", total / count, "GB", "GB data processed, per thread"),
            row("data-total", total, "GB", "GB data processed, total"),
            row("runtime/byte/thread", max * count / total, "nsecs", "nsecs/byte/thread runtime"),
            row("thread-speed", self.gb_per_s / count, "GB/sec", "GB/sec/thread speed"),
            row("total-speed", self.gb_per_s, "GB/sec", "GB/sec total speed"),
        ];
        latency.into_iter().chain(rows).collect()
    }

    pub fn perf_lines_of(&self, name: &str, view: &View) -> String {
        let owner = format!("{name},");
        let mut text: String =
            self.summary().iter().map(|row| row.perf_line(&owner, ",", view.quiet)).collect();
        for thread in self.threads.iter().filter(|_| view.details >= 2) {
            let seconds = |ns: u64| ns as f64 / 1e9;
            let rows = [
                row("thread-speed", thread.gb_per_s, "GB/sec", "GB/sec/thread speed"),
                row(
                    "thread-system-time",
                    seconds(thread.system_ns),
                    "secs",
                    "system CPU time/thread",
                ),
                row("thread-user-time", seconds(thread.user_ns), "secs", "user CPU time/thread"),
            ];
            text.extend(rows.iter().map(|row| row.perf_line(&thread.name(), "", view.quiet)));
        }
        text
    }

    pub fn thread_table(&self, style: Style) -> String {
        let numbers =
            ["thread-speed", "thread-system-time", "thread-user-time", "CPU", "node", "local"];
        let columns = [&[Column::Word("Thread")][..], &numbers.map(Column::Number)].concat();
        let row = |thread: &Thread| {
            vec![
                thread.name(),
                format!("{:.3} GB/sec", thread.gb_per_s),
                duration(thread.system_ns),
                duration(thread.user_ns),
                thread.cpu.to_string(),
                or_dash(thread.node, |node| node.to_string()),
                or_dash(thread.local_percent, percent),
            ]
        };
        table(&columns, &self.threads.iter().map(row).collect::<Vec<_>>(), 0, style)
    }
}

impl Convergence {
    pub fn verdict(&self) -> String {
        match self.latency_ns {
            Some(ns) => format!("Converged after {}: each process runs on one node.", duration(ns)),
            None => "Not converged: a process still ran on several nodes at the end.".into(),
        }
    }

    fn table(&self, style: Style) -> String {
        let row = |change: &Arrangement| {
            let nodes =
                change.nodes.iter().map(|n| format!("{}: {}/{}", n.node, n.threads, n.processes));
            let spread = change.spread_processes.to_string();
            vec![duration(change.time_ns), spread, nodes.collect::<Vec<_>>().join("  ")]
        };
        let columns = [
            Column::Number("Time"),
            Column::Number("spread processes"),
            Column::Text("node: threads/processes"),
        ];
        let mut text = table(&columns, &self.changes.iter().map(row).collect::<Vec<_>>(), 0, style);
        if self.changes_left_out > 0 {
            let _ =
                writeln!(text, "{} changes before the last are left out.", self.changes_left_out);
        }
        text
    }
}

impl Report {
    pub fn text(&self, view: &View, style: Style) -> String {
        let mut parts = Vec::new();
        if !view.quiet {
            let title = format!("Memory bandwidth of {}", self.workload.summary());
            parts.push(format!("{}\n{}\n", style.bold(&title), self.workload.method()));
        }
        let local = or_dash(self.mean(|thread| thread.local_percent), |p| format!("{p:.1} %"));
        let figures = self.summary().into_iter().map(|row| (row.name, row.text()));
        let cells = |(name, text): (&str, String)| {
            let (figure, unit) = text.split_once(' ').unwrap_or((&text, ""));
            vec![name.into(), figure.into(), unit.into()]
        };
        let rows: Vec<_> = figures.chain([("local-memory", local)]).map(cells).collect();
        parts.push(table(
            &[Column::Word(""), Column::Number(""), Column::Word("")],
            &rows,
            0,
            style,
        ));
        if view.details >= 2 {
            parts.push(self.thread_table(style));
        }
        if let Some(convergence) = self.convergence.as_ref().filter(|_| !view.quiet) {
            parts.push(format!("{}{}\n", convergence.table(style), convergence.verdict()));
        }
        parts.join("\n")
    }

    pub fn csv_rows(&self) -> Csv {
        let columns =
            "process thread bytes runtime_ns gb_per_s user_ns system_ns cpu node local_percent";
        let row = |thread: &Thread| {
            vec![
                Field::number(thread.process),
                Field::number(thread.thread),
                Field::number(thread.bytes),
                Field::number(thread.runtime_ns),
                Field::number(thread.gb_per_s),
                Field::number(thread.user_ns),
                Field::number(thread.system_ns),
                Field::number(thread.cpu),
                Field::measured(thread.node),
                Field::measured(thread.local_percent),
            ]
        };
        Csv { columns: columns.split(' ').collect(), rows: self.threads.iter().map(row).collect() }
    }
}
