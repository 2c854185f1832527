//! One finding: the picture, offsets and latencies of a line, the callers, and the fix.

use anstyle::AnsiColor;
use unicode_width::UnicodeWidthStr;

use super::columns::Columns;
use crate::kernel::id_list::IdList;
use crate::output::style::Style;
use crate::output::table::Column::{Aside, Number, Text, Word};
use crate::reports::c2c::grouping::typical;
use crate::reports::c2c::labels::{distinct, list};
use crate::reports::c2c::picture;
use crate::reports::c2c::picture::Mark;
use crate::reports::c2c::report::{
    CostlySite, Engine, Finding, Line, Offset, Report, Usage, Verdict,
};
use crate::reports::c2c::view::{Coalesce, Display, View};
use crate::text::paths::file_name;
use crate::text::units::{NOT_MEASURED, count, counted, or_dash, percent};
use crate::text::{fit, paragraph, printable};

/// Without `--show-all`.
const MOST_OFFSETS: usize = 12;
const MOST_PICTURE_ROWS: usize = 8;
const MOST_CALLERS: usize = 3;
const BYTES_ACROSS: usize = 64;
const WIDEST_LABEL: usize = 25;

pub fn finding(
    report: &Report,
    rank: usize,
    finding: &Finding,
    view: &View,
    style: Style,
) -> String {
    let all: Vec<_> = finding.lines.iter().map(|at| &report.lines[*at]).collect();
    let shown = if view.show_all { all.clone() } else { vec![typical(&all)] };
    let mut text = heading(rank, finding, &all, style);
    let lines = shown.iter().map(|shown| match (finding.line_count, view.show_all) {
        (1, _) => line(report, shown, view, style),
        (_, true) => {
            format!("  The line at {}:\n{}", shown.address, line(report, shown, view, style))
        }
        (_, false) => format!(
            "  The worst of its lines, at {}; --show-all has the others:\n{}",
            shown.address,
            line(report, shown, view, style)
        ),
    });
    let mut parts = Vec::from_iter(lines);
    // A library's instructions can fill the screen, and are not the user's to change.
    let is_in_library = finding.sites.first().and_then(callee).is_some();
    let at = if is_in_library { 0 } else { parts.len() };
    parts.splice(at..at, callers(finding, style));
    text += &parts.join("\n");
    let advice = match finding.minor {
        true => "It costs too little to be worth a fix.".into(),
        false => format!("Fix: {}", finding.fix),
    };
    let advice = paragraph(&advice, style.width - 2);
    advice.lines().fold(text + "\n", |text, advice| text + "  " + advice + "\n")
}

fn depth(it: &CostlySite) -> Option<usize> {
    it.site.stack.iter().position(|name| Some(name) == it.site.function.as_ref())
}

fn callee(it: &CostlySite) -> Option<String> {
    it.site.stack.get(depth(it)?.checked_sub(1)?).cloned()
}

/// Left out where no stack was sampled.
fn callers(finding: &Finding, style: Style) -> Option<String> {
    let sites: Vec<_> =
        finding.sites.iter().filter(|it| it.samples > 0).take(MOST_CALLERS).collect();
    let caller = |it: &CostlySite| it.site.stack.get(depth(it)? + 1).cloned();
    if sites.iter().all(|it| caller(it).is_none()) {
        return None;
    }
    let text = |text: Option<String>| text.unwrap_or(NOT_MEASURED.into());
    let mut columns = Columns::of(&sites);
    columns.add(Number("share"), |it| percent(it.samples as f64, finding.samples as f64));
    if sites.iter().any(|it| callee(it).is_some()) {
        columns.add(Text("through"), |it| text(callee(it)));
    }
    columns.add(Text("function"), |it| text(it.site.function.clone()));
    columns.add(Text("source"), |it| text(it.site.source.clone()));
    columns.add(Text("called by"), |it| text(caller(it)));
    Some(columns.text(2, style))
}

fn line(report: &Report, line: &Line, view: &View, style: Style) -> String {
    let most = if view.show_all { usize::MAX } else { MOST_OFFSETS };
    let mut shown: Vec<&Offset> = line.offsets.iter().take(most).collect();
    if view.sort.is_empty() {
        shown.sort_by_key(|offset| offset.offset);
    }
    let mut text = picture(report, line, view, style) + "\n";
    text += &offsets(report, &shown, view, style);
    if let more @ 1.. = (line.offsets.len() - shown.len()) as u64 {
        text += &format!("  and {}; --show-all lists them\n", counted(more, "more row"));
    }
    text + &latencies(&shown, style)
}

fn heading(rank: usize, finding: &Finding, lines: &[&Line], style: Style) -> String {
    let verdict = match finding.verdict {
        Some(Verdict::Both) => "false and true sharing",
        Some(verdict) => verdict.words(),
        None => "contention",
    };
    let name = printable(&finding.name);
    let title = style.bold(&format!("#{rank} {}: {verdict}", fit(&name, style.width / 2)));
    let offsets = lines.iter().flat_map(|line| &line.offsets);
    let binaries = offsets.filter_map(|offset| offset.site.dso.as_deref());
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
