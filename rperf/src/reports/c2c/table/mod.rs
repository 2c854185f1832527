//! The report for people: the findings, and then each of them in detail.

mod columns;
mod detail;
mod totals;

use self::columns::Columns;
use super::labels::list;
use super::report::{Engine, Finding, Report, Verdict, WITHOUT_AN_ACCESS};
use super::view::{Display, View};
use crate::output::style::Style;
use crate::output::table::Column::{Number, Text, Word};
use crate::text::units::{count, counted, duration, losses, or_dash, percent};
use crate::text::{fit, paragraph, printable};

/// Without `--show-all`.
const MOST_FINDINGS: usize = 10;

pub fn report(report: &Report, view: &View, style: Style) -> String {
    let prose = |text: &str| paragraph(text, style.width);
    let style = Style { width: if view.full_symbols { 10_000 } else { style.width }, ..style };
    let counters = crate::sources::counters::summary(&report.counters).map(|text| prose(&text));
    let sampled = prose(&totals::sentence(report));
    let mut parts = vec![title(report, style) + &counters.unwrap_or_default() + &sampled];
    let (mut shown, minor): (Vec<_>, Vec<_>) =
        report.findings.iter().partition(|finding| view.show_all || !finding.minor);
    if view.stats_only {
        parts.push(totals::all(report, style));
    } else if shown.is_empty() && minor.is_empty() {
        parts.push(prose(nothing_found(report)));
    } else if shown.is_empty() {
        parts.push(prose(&format!("No sharing is worth a fix. {}", minor_sentence(&minor))));
    } else {
        let more = if view.show_all { 0 } else { shown.len().saturating_sub(MOST_FINDINGS) };
        shown.truncate(shown.len() - more);
        let mut summary = summary(report, &shown, view, style);
        if more > 0 {
            summary += &format!(
                "and {}; --show-all lists them
",
                counted(more as u64, "more finding")
            );
        }
        if !minor.is_empty() {
            summary += &prose(&minor_sentence(&minor));
        }
        parts.push(summary);
        let details = (1..).zip(shown);
        parts.extend(details.map(|(rank, it)| detail::finding(report, rank, it, view, style)));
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

fn minor_sentence(minor: &[&Finding]) -> String {
    let names = minor.iter().map(|finding| fit(&printable(&finding.name), 40).into_owned());
    format!("Shared at next to no cost: {}. --show-all has the details.", list(names.collect()))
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

fn summary(report: &Report, findings: &[&Finding], view: &View, style: Style) -> String {
    let share = |it: &&Finding| percent(it.samples as f64, report.samples as f64);
    let mut columns = Columns::of(findings);
    let mut rank = 0;
    columns.add(Number("#"), |_| {
        rank += 1;
        rank.to_string()
    });
    columns.add(Text("Name"), |it| it.name.clone());
    columns.add(Word("verdict"), |it| or_dash(it.verdict, |kind| Verdict::words(kind).into()));
    match (report.engine, view.display_for(report)) {
        (Engine::Software, _) => {
            let estimate = |cost| format!("~{}", percent(cost, 100.0));
            columns.add(Number("cost"), |it| or_dash(report.cost_percent(it), estimate));
            columns.add(Number("CPU time"), share);
        }
        (Engine::Hardware, display) => {
            columns.add(Number("samples"), share);
            let all = display.count(report.totals.map(|totals| totals.transfers)) as f64;
            let heading = if display == Display::Peer { "of peer" } else { "of hitm" };
            columns.add(Number(heading), |it| percent(display.count(it.transfers) as f64, all));
            let transfers = |it: &&Finding| it.transfers.unwrap_or_default();
            if display == Display::Peer {
                columns.add(Number("rmt peer"), |it| count(transfers(it).rmt_peer));
                columns.add(Number("lcl peer"), |it| count(transfers(it).lcl_peer));
            } else {
                columns.add(Number("rmt hitm"), |it| count(transfers(it).rmt_hitm));
                columns.add(Number("lcl hitm"), |it| count(transfers(it).lcl_hitm));
            }
        }
    }
    if findings.iter().any(|it| it.line_count > 1) {
        columns.add(Number("lines"), |it| line_count(it));
    }
    columns.add(Number("threads"), |it| it.tids.len().to_string());
    columns.add(Word("address"), |it| or_dash(it.addresses.first(), ToString::to_string));
    columns.text(0, style)
}

fn line_count(finding: &Finding) -> String {
    let mark = if finding.line_count > finding.lines.len() as u64 { "~" } else { "" };
    format!("{mark}{}", count(finding.line_count))
}
