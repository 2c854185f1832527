//! One line: its picture, its offsets, their latencies and the fix.

use anstyle::AnsiColor;
use unicode_width::UnicodeWidthStr;

use super::Columns;
use crate::kernel::id_list::IdList;
use crate::output::style::Style;
use crate::output::table::Column::{Aside, Number, Text, Word};
use crate::output::text::{file_name, fit, paragraph, printable};
use crate::output::units::{NOT_MEASURED, count, counted, or_dash, percent};
use crate::reports::c2c::advice::{distinct, list};
use crate::reports::c2c::picture;
use crate::reports::c2c::picture::Mark;
use crate::reports::c2c::report::{Engine, Line, Offset, Report, Usage, Verdict};
use crate::reports::c2c::view::{Coalesce, Display, View};

/// Without `--show-all`.
const MOST_OFFSETS: usize = 12;
const MOST_PICTURE_ROWS: usize = 8;
const BYTES_ACROSS: usize = 64;
const WIDEST_LABEL: usize = 25;

pub fn line(report: &Report, rank: usize, line: &Line, view: &View, style: Style) -> String {
    let most = if view.show_all { usize::MAX } else { MOST_OFFSETS };
    let mut shown: Vec<&Offset> = line.offsets.iter().take(most).collect();
    if view.sort.is_empty() {
        shown.sort_by_key(|offset| offset.offset);
    }
    let mut text = heading(rank, line, style) + &picture(report, line, view, style) + "\n";
    text += &offsets(report, &shown, view, style);
    if let more @ 1.. = (line.offsets.len() - shown.len()) as u64 {
        text += &format!("  and {}; --show-all lists them\n", counted(more, "more row"));
    }
    text += &latencies(&shown, style);
    let fix = paragraph(&format!("Fix: {}", line.fix), style.width - 2);
    fix.lines().fold(text + "\n", |text, fix| text + "  " + fix + "\n")
}

fn heading(rank: usize, line: &Line, style: Style) -> String {
    let verdict = match line.verdict {
        Some(Verdict::Both) => "false and true sharing",
        Some(verdict) => verdict.words(),
        None => "contention",
    };
    let name = printable(&line.name);
    let title = style.bold(&format!("#{rank} {}: {verdict}", fit(&name, style.width / 2)));
    let binaries = line.offsets.iter().filter_map(|offset| offset.site.dso.as_deref());
    match distinct(binaries.map(|path| printable(file_name(path)).into())) {
        none if none.is_empty() => title + "\n",
        binaries => format!("{title}, by code in {}\n", list(binaries)),
    }
}

fn picture(report: &Report, line: &Line, view: &View, style: Style) -> String {
    let mut rows = picture::rows(line, report.line_size);
    let hidden = if view.show_all { 0 } else { rows.len().saturating_sub(MOST_PICTURE_ROWS) };
    rows.truncate(rows.len() - hidden);
    let legend = "W write, r read";
    let labels: Vec<_> =
        rows.iter().map(|row| fit(&printable(&row.label), WIDEST_LABEL).into_owned()).collect();
    let width = labels.iter().map(|label| label.width()).fold(legend.len(), usize::max);
    let paint = |mark: &Mark| match mark {
        Mark::Written => style.paint(AnsiColor::Red.on_default(), "W"),
        Mark::Read => style.paint(AnsiColor::Cyan.on_default(), "r"),
        Mark::Untouched => style.dim("."),
    };
    let mut text = String::new();
    for start in (0..rows.first().map_or(0, |row| row.marks.len())).step_by(BYTES_ACROSS) {
        let ruler: String =
            (start..start + BYTES_ACROSS).step_by(8).map(|at| format!("{at:<9}")).collect();
        text += &format!("  {}\n", style.dim(&format!("{legend:width$}  {}", ruler.trim_end())));
        for (row, label) in rows.iter().zip(&labels) {
            let words = row.marks[start..].chunks(8).take(BYTES_ACROSS / 8);
            let words: Vec<String> = words.map(|word| word.iter().map(paint).collect()).collect();
            text += &format!("  {label}{:1$}  {2}\n", "", width - label.width(), words.join(" "));
        }
    }
    if hidden > 0 {
        text += &format!("  and {}\n", counted(hidden as u64, "more pattern"));
    }
    text
}

fn offsets(report: &Report, shown: &[&Offset], view: &View, style: Style) -> String {
    let text = |text: Option<&str>| text.unwrap_or(NOT_MEASURED).to_owned();
    let ids = |ids: &[u32]| match ids {
        [] => NOT_MEASURED.into(),
        _ => ids.iter().copied().collect::<IdList>().to_string(),
    };
    let mut columns = Columns::of(shown);
    columns.add(Number("offset"), |it| it.offset.to_string());
    if shown.iter().any(|it| it.size.is_some()) {
        columns.add(Number("size"), |it| or_dash(it.size, |size| size.to_string()));
    }
    if shown.iter().any(|it| it.name.is_some()) {
        columns.add(Text("name"), |it| text(it.name.as_deref()));
    }
    match (report.engine, view.display_for(report)) {
        (Engine::Software, _) => {
            columns
                .add(Number("time"), |it| percent(it.usage.samples as f64, report.samples as f64));
        }
        (Engine::Hardware, display) => {
            let heading = if display == Display::Peer { "peer" } else { "hitm" };
            columns.add(Number(heading), |it| count(display.count(it.usage.transfers)));
        }
    }
    columns.add(Number("reads"), |it| count(it.usage.reads));
    columns.add(Number("writes"), |it| count(it.usage.writes));
    columns.add(Aside("CPUs"), |it| ids(&it.usage.cpus));
    if view.node_info > 0 && !report.nodes.is_empty() {
        columns.add(Word("nodes{CPUs}"), |it| cpus_by_node(report, &it.usage, view.node_info > 1));
    } else if view.node_info > 0 || report.nodes.len() != 1 {
        columns.add(Aside("nodes"), |it| ids(&it.usage.nodes));
    }
    if view.coalesce.contains(&Coalesce::Pid) {
        columns.add(Number("pid"), |it| ids(&it.pids));
    }
    if view.coalesce.contains(&Coalesce::Tid) {
        columns.add(Number("tid"), |it| ids(&it.tids));
    } else {
        columns.add(Number("threads"), |it| it.tids.len().to_string());
    }
    columns.add(Text("function"), |it| function(it));
    // To fit the page, a row's binary shows only in place of its source, unless it is asked for.
    let wants_binary =
        view.no_source || view.full_symbols || view.coalesce.contains(&Coalesce::Dso);
    if !view.no_source {
        columns.add(Aside("source"), |it| {
            let binary = it.site.dso.as_deref().filter(|_| !wants_binary);
            text(it.site.source.as_deref().or(binary).map(file_name))
        });
    }
    if wants_binary {
        columns.add(Aside("binary"), |it| text(it.site.dso.as_deref().map(file_name)));
    }
    columns.text(2, style)
}

fn function(offset: &Offset) -> String {
    let address = || or_dash(offset.code_address, |address| address.to_string());
    offset.site.function.clone().unwrap_or_else(address)
}

fn cpus_by_node(report: &Report, usage: &Usage, lists_cpus: bool) -> String {
    let nodes = report.nodes.iter().filter_map(|node| {
        let cpus: IdList =
            usage.cpus.iter().copied().filter(|cpu| node.cpus.contains(cpu)).collect();
        let inside = if lists_cpus { cpus.to_string() } else { cpus.len().to_string() };
        (!cpus.is_empty()).then(|| format!("{}{{{inside}}}", node.id))
    });
    nodes.collect::<Vec<_>>().join(" ")
}

fn latencies(shown: &[&Offset], style: Style) -> String {
    let measured = shown.iter().filter_map(|offset| Some((*offset, offset.usage.cycles.as_ref()?)));
    let rows: Vec<_> = measured
        .flat_map(|(offset, cycles)| {
            let classes = ["rmt hitm", "lcl hitm", "load"].into_iter().zip(cycles.classes());
            classes.filter(|(_, it)| it.count > 0).map(move |(class, it)| (offset, class, it))
        })
        .collect();
    if rows.is_empty() {
        return String::new();
    }
    let cycles = |value: Option<f64>| or_dash(value, |value| format!("{value:.1}"));
    let mut columns = Columns::of(&rows);
    columns.add(Number("offset"), |(offset, ..)| offset.offset.to_string());
    columns.add(Text("function"), |(offset, ..)| function(offset));
    columns.add(Word("cycles of"), |(_, class, _)| (*class).into());
    columns.add(Number("count"), |(.., latency)| count(latency.count));
    columns.add(Number("mean"), |(.., latency)| cycles(latency.mean));
    columns.add(Number("median"), |(.., latency)| cycles(latency.median));
    columns.add(Number("stddev"), |(.., latency)| cycles(latency.stddev));
    "\n".to_owned() + &columns.text(2, style)
}
