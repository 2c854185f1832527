//! perf's layout for people.

use unicode_width::UnicodeWidthStr;

use super::figures;
use super::report::Report;
use super::view::View;
use crate::output::style::Style;
use crate::schema::counter::{Aggregate, Aggregation, Counter, Metric, MetricUnit};
use crate::text::printable;
use crate::text::units;

const NAME_WIDTH: usize = 32;
const COMMENT_WIDTH: usize = 36;

/// A line up to the end of its comment, and the notes that line up after it.
type Line = (String, String);

pub fn report(report: &Report, view: &View, style: Style) -> String {
    let runs = if report.runs > 1 { format!(" ({} runs)", report.runs) } else { String::new() };
    let title = format!("Performance counter stats for {}{runs}:", printable(&report.title));
    let mut lines = event_lines(&report.events, None, view);
    let text = |text: String| (text, String::new());
    if !lines.is_empty() {
        lines.push(Line::default());
    }
    lines.push(elapsed(report));
    if let (Some(user), Some(system)) = (report.user_ns, report.system_ns) {
        lines.push(Line::default());
        lines.push(text(format!("{:>18} seconds user", figures::seconds(user))));
        lines.push(text(format!("{:>18} seconds sys", figures::seconds(system))));
    }
    if !report.header.lost.is_empty() {
        lines.extend([
            Line::default(),
            text(format!(" {}", printable(&units::losses(&report.header.lost)))),
        ]);
    }
    format!("\n {}\n\n{}\n", style.bold(&title), aligned(&lines, style))
}

pub fn lines(events: &[Counter], time_ns: Option<u64>, view: &View, style: Style) -> String {
    aligned(&event_lines(events, time_ns, view), style)
}

pub fn interval_heading(events: &[Counter]) -> String {
    let part = events.iter().find_map(|counter| counter.part.as_ref());
    let words = part.map(|part| match (part.kind, part.cpus) {
        (Aggregation::Thread, _) => ("comm-pid".into(), None),
        (Aggregation::Cpu, _) => ("CPU".into(), None),
        (kind, cpus) => (kind.to_string(), cpus.map(|_| "cpus".to_owned())),
    });
    let part = words.map(|(name, cpus)| part_cell(&name, cpus, part_width(events)));
    format!("#{:>15} {}{:>18} unit events\n", "time", part.unwrap_or_default(), "counts")
}

fn event_lines(events: &[Counter], time_ns: Option<u64>, view: &View) -> Vec<Line> {
    let widest = |width: fn(&Counter) -> usize| events.iter().map(width).max().unwrap_or(0);
    let unit_width = widest(|counter| printable(figures::unit(counter)).width()).max(4);
    let name_width = widest(|counter| name(counter).width()).max(NAME_WIDTH);
    let part_width = part_width(events);
    let has_cpus = events.iter().any(|c| c.part.as_ref().is_some_and(|part| part.cpus.is_some()));
    let time = time_ns.map(|ns| format!("{:>16} ", figures::seconds(ns))).unwrap_or_default();

    let mut lines = Vec::new();
    for counter in events {
        let part = match &counter.part {
            _ if part_width == 0 => String::new(),
            Some(Aggregate { name, cpus, .. }) => {
                part_cell(name, cpus.map(|n| n.to_string()), part_width)
            }
            None => part_cell("", has_cpus.then(String::new), part_width),
        };
        let count = figures::count(counter);
        let count = if view.bare_numbers { count } else { with_commas(count) };
        let unit = padded(&printable(figures::unit(counter)), unit_width);
        let start =
            format!("{time}{part}{count:>18} {unit} {}", padded(&name(counter), name_width));
        let mut comments = counter.metrics.iter().map(comment);
        let first = padded(&comments.next().unwrap_or_default(), COMMENT_WIDTH);
        lines.push((format!("{start} {first}"), notes(counter)));
        let indent = padded(&format!("{time}{part}"), start.width());
        lines.extend(comments.map(|comment| (format!("{indent} {comment}"), String::new())));
    }
    lines
}

fn aligned(lines: &[Line], style: Style) -> String {
    let noted = lines.iter().filter(|(_, notes)| !notes.is_empty());
    let column = noted.map(|(text, _)| text.width()).max().unwrap_or(0);
    let line = |(text, notes): &Line| match notes.is_empty() {
        true => format!("{}\n", text.trim_end()),
        false => format!("{}  {}\n", padded(text, column), style.dim(notes)),
    };
    lines.iter().map(line).collect()
}

fn name(counter: &Counter) -> String {
    let name = printable(&counter.name);
    match &counter.cgroup {
        Some(cgroup) => format!("{} {}", padded(&name, 25), printable(cgroup)),
        None => name.into(),
    }
}

fn part_width(events: &[Counter]) -> usize {
    let parts = events.iter().flat_map(|counter| &counter.part);
    parts.map(|part| printable(&part.name).width().max(8)).max().unwrap_or(0)
}

fn part_cell(name: &str, cpus: Option<String>, width: usize) -> String {
    let cpus = cpus.map(|cpus| format!("{cpus:>4} ")).unwrap_or_default();
    format!("{} {cpus}", padded(&printable(name), width))
}

/// The decimal points of all comments are in one column.
fn comment(metric: &Metric) -> String {
    let ratio = figures::ratio(metric);
    let (whole, decimals) = ratio.split_once('.').unwrap_or((&ratio, ""));
    let unit = printable(&metric.unit.to_string()).into_owned();
    match matches!(metric.unit, MetricUnit::Percent(_)) {
        true => format!("# {whole:>4}.{decimals}{unit}"),
        false => format!("# {whole:>4}.{decimals:<3} {unit}"),
    }
}

fn notes(counter: &Counter) -> String {
    let share = counter.running_percent.filter(|_| counter.running_ns < counter.enabled_ns);
    let notes = [counter.error_percent.map(noise), share.map(|share| format!("({share:.2}%)"))];
    notes.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

fn noise(percent: f64) -> String {
    format!("( +-{percent:6.2}% )")
}

fn elapsed(report: &Report) -> Line {
    let Some(percent) = report.elapsed_error_percent else {
        return (
            format!("{:>18} seconds time elapsed", figures::seconds(report.elapsed_ns)),
            String::new(),
        );
    };
    let mean = report.elapsed_ns as f64 / 1e9;
    let error = mean * percent / 100.0;
    // Three digits of the error, and no more of the mean than that.
    let decimals = (2.0 - error.log10().floor()).clamp(2.0, 9.0) as usize;
    (format!("{mean:>18.decimals$} +- {error:.decimals$} seconds time elapsed"), noise(percent))
}

fn with_commas(number: String) -> String {
    let (whole, decimals) = number.split_at(number.find('.').unwrap_or(number.len()));
    whole.parse().map_or(number.clone(), |whole| units::count(whole) + decimals)
}

fn padded(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}
