//! A scale report for people.

use super::report::{GapPart, Inflated, Point, Report};
use super::words;
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::text::paragraph;
use crate::text::paths::file_name;
use crate::text::units::{Unit, duration, losses, or_dash};

const BAR_WIDTH: f64 = 32.0;
const MOST_CAUSES: usize = 3;
const MOST_FUNCTIONS: usize = 8;

pub fn report(report: &Report, style: Style) -> String {
    let prose = |text: &str| paragraph(text, style.width);
    let notes = [words::forecast(report), losses(&report.header.lost)];
    let parts = [
        style.bold(prose(&words::verdict(report)).trim_end()) + "\n",
        curve(report, style),
        gaps(report, style),
        inflated(report, style),
        notes.iter().map(|note| prose(note)).collect(),
    ];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

fn curve(report: &Report, style: Style) -> String {
    let reach = |point: &Point| point.speedup.max(report.ideal(point.cpus));
    let full = report.points.iter().map(reach).fold(1.0, f64::max);
    let cells = |speedup: f64| (speedup / full * BAR_WIDTH).round() as usize;
    let has_metric = report.points.iter().any(|point| point.throughput.is_some());
    let row = |point: &Point| {
        let (reached, ideal) = (cells(point.speedup).max(1), cells(report.ideal(point.cpus)));
        vec![
            point.cpus.to_string(),
            point.throughput.map_or(duration(point.elapsed_ns), |it| Unit::Count.show(it)),
            duration(point.cpu_ns),
            format!("{:.2}", point.speedup),
            or_dash(point.error_percent, |error| format!("+-{error:.1}%")),
            format!("{:.0}%", point.efficiency_percent),
            "█".repeat(reached) + &"░".repeat(ideal.saturating_sub(reached)),
        ]
    };
    let speed = if has_metric { "throughput" } else { "time" };
    let numbers = ["CPUs", speed, "CPU time", "speedup", "error", "efficiency"].map(Column::Number);
    let columns = [&numbers[..], &[Column::Word("█ speedup  ░ gap to the ideal")]].concat();
    table(&columns, &report.points.iter().map(row).collect::<Vec<_>>(), 0, style)
}

fn gaps(report: &Report, style: Style) -> String {
    let rows = |point: &Point| {
        let mut cpus = point.cpus.to_string();
        let row = |part: &GapPart| {
            vec![std::mem::take(&mut cpus), format!("~{:.2}", part.speedup), words::cause(part)]
        };
        words::notable_parts(report, point).take(MOST_CAUSES).map(row).collect::<Vec<_>>()
    };
    let rows: Vec<_> = report.points.iter().flat_map(rows).collect();
    let columns = [Column::Number("CPUs"), Column::Number("gap"), Column::Text("lost to")];
    if rows.is_empty() { String::new() } else { table(&columns, &rows, 0, style) }
}

fn inflated(report: &Report, style: Style) -> String {
    let row = |it: &Inflated| {
        vec![
            format!("~{}", duration(it.extra_ns)),
            format!("~{}", duration(it.baseline_ns)),
            or_dash(it.site.function.clone(), |name| name),
            it.site.source.as_deref().map_or("", file_name).into(),
            words::explanation(it),
        ]
    };
    let rows: Vec<_> = report.inflated.iter().take(MOST_FUNCTIONS).map(row).collect();
    let columns = [
        Column::Number("extra"),
        Column::Number("on top of"),
        Column::Text("function"),
        Column::Aside("line"),
        Column::Text("because of"),
    ];
    let sentence =
        |text: Option<String>| text.map(|it| paragraph(&it, style.width)).unwrap_or_default();
    let rows = if rows.is_empty() { String::new() } else { table(&columns, &rows, 0, style) };
    sentence(words::inflation(report)) + &rows + &sentence(words::memory(report))
}

#[cfg(test)]
mod tests {
    use super::super::{curve, forecast};
    use super::*;

    #[test]
    fn a_curve_that_turns_down_names_its_best_count_and_its_peak() {
        let times: [(u32, &[u64]); 5] =
            [(1, &[1000]), (2, &[570]), (4, &[385]), (8, &[352]), (16, &[456])];
        let points = curve::example(&times);
        let found = Report { forecast: forecast::of(&points), points, ..Report::default() };
        let text = report(&found, Style { width: 200, ..Style::PLAIN });
        for part in ["2.19 times as fast on 16 CPUs", "fastest on 8 CPUs", "peaks on ~7 CPUs"] {
            assert!(text.contains(part), "{text}");
        }
        assert!(text.contains(&format!(" 14%  ████{}\n", "░".repeat(28))), "{text}");
    }
}
