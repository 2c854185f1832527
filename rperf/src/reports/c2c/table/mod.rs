//! The report for people: the contended lines, and then each of them in detail.

mod detail;
mod totals;

use super::report::{Engine, Line, Report, Verdict, WITHOUT_AN_ACCESS, sorted_set};
use super::view::{Display, View};
use crate::output::style::Style;
use crate::output::table::Column;
use crate::output::table::Column::{Number, Text, Word};
use crate::output::table::table;
use crate::output::text::{paragraph, printable};
use crate::output::units::{count, counted, duration, losses, or_dash, percent};

/// Without `--show-all`.
const MOST_LINES: usize = 10;

pub fn report(report: &Report, view: &View, style: Style) -> String {
    let prose = |text: &str| paragraph(text, style.width);
    let style = Style { width: if view.full_symbols { 10_000 } else { style.width }, ..style };
    let counters = crate::sources::counters::summary(&report.counters).map(|text| prose(&text));
    let sampled = prose(&totals::sentence(report));
    let mut parts = vec![title(report, style) + &counters.unwrap_or_default() + &sampled];
    let shown = if view.show_all {
        &report.lines
    } else {
        &report.lines[..report.lines.len().min(MOST_LINES)]
    };
    if view.stats_only {
        parts.push(totals::all(report, style));
    } else if shown.is_empty() {
        parts.push(prose(nothing_found(report)));
    } else {
        let mut summary = summary(report, shown, view, style);
        if let more @ 1.. = (report.lines.len() - shown.len()) as u64 {
            summary += &format!("and {}; --show-all lists them\n", counted(more, "more line"));
        }
        parts.push(summary);
        parts.extend(
            (1..).zip(shown).map(|(rank, line)| detail::line(report, rank, line, view, style)),
        );
    }
    parts.push(prose(&losses(&report.header.lost)));
    parts.join("\n")
}

fn title(report: &Report, style: Style) -> String {
    let header = &report.header;
    let mut title = format!("Cache line contention in {}", printable(&header.target));
    if header.duration_ns > 0 {
        title += &format!(", {}", duration(header.duration_ns));
    }
    if let Some(cpus) = header.host.cpus {
        title += &format!(", {}", counted(cpus.into(), "CPU"));
    }
    style.bold(&title) + "\n"
}

fn nothing_found(report: &Report) -> &'static str {
    match report.engine {
        _ if report.samples == 0 => "No samples were taken, so nothing is known.",
        _ if report.header.lost.get(WITHOUT_AN_ACCESS) >= Some(&report.samples) => {
            "No sample had a data address, so nothing is known. Try --engine software."
        }
        Engine::Software => "No contended cache lines were found.",
        Engine::Hardware => {
            "No contended cache lines were found: no load that is shown here came from another core's cache."
        }
    }
}

/// A table that is built column by column, so that each heading stands beside its cells.
struct Columns<'a, T> {
    items: &'a [T],
    columns: Vec<Column<'static>>,
    rows: Vec<Vec<String>>,
}

impl<'a, T> Columns<'a, T> {
    fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new(), rows: vec![Vec::new(); items.len()] }
    }

    fn add(&mut self, column: Column<'static>, mut cell: impl FnMut(&T) -> String) {
        self.columns.push(column);
        self.rows.iter_mut().zip(self.items).for_each(|(row, item)| row.push(cell(item)));
    }

    fn text(&self, indent: usize, style: Style) -> String {
        table(&self.columns, &self.rows, indent, style)
    }
}

fn summary(report: &Report, lines: &[Line], view: &View, style: Style) -> String {
    let share = |line: &Line| percent(line.samples as f64, report.samples as f64);
    let mut columns = Columns::of(lines);
    let mut rank = 0;
    columns.add(Number("#"), |_| {
        rank += 1;
        rank.to_string()
    });
    columns.add(Text("Name"), |line| line.name.clone());
    columns.add(Word("verdict"), |line| or_dash(line.verdict, |it| Verdict::words(it).into()));
    match (report.engine, view.display_for(report)) {
        (Engine::Software, _) => columns.add(Number("CPU time"), share),
        (Engine::Hardware, display) => {
            columns.add(Number("samples"), share);
            let all = display.count(report.totals.map(|totals| totals.transfers)) as f64;
            let heading = if display == Display::Peer { "of peer" } else { "of hitm" };
            columns.add(Number(heading), |line| percent(display.count(line.transfers) as f64, all));
            let transfers = |line: &Line| line.transfers.unwrap_or_default();
            if display == Display::Peer {
                columns.add(Number("rmt peer"), |line| count(transfers(line).rmt_peer));
                columns.add(Number("lcl peer"), |line| count(transfers(line).lcl_peer));
            } else {
                columns.add(Number("rmt hitm"), |line| count(transfers(line).rmt_hitm));
                columns.add(Number("lcl hitm"), |line| count(transfers(line).lcl_hitm));
            }
        }
    }
    columns.add(Number("threads"), |line| {
        sorted_set(line.threads().map(|thread| thread.tid)).len().to_string()
    });
    columns.add(Word("address"), |line| line.address.to_string());
    columns.text(0, style)
}
