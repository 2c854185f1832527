//! A scale report for people.

use super::forecast::FEWEST_POINTS;
use super::report::{Forecast, Point, Range, Report};
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::output::text::{fit, paragraph};
use crate::output::units::{Unit, duration, losses, or_dash};

const BAR_WIDTH: f64 = 32.0;
const LONGEST_COMMAND: usize = 60;

pub fn report(report: &Report, style: Style) -> String {
    let prose = |text: &str| paragraph(text, style.width);
    let notes = [forecast(report), losses(&report.header.lost)];
    let parts = [
        style.bold(prose(&verdict(report)).trim_end()) + "\n",
        curve(report, style),
        notes.iter().map(|note| prose(note)).collect(),
    ];
    parts.join("\n")
}

pub fn verdict(report: &Report) -> String {
    let command = fit(&report.header.target, LONGEST_COMMAND);
    let [first, .., last] = &report.points[..] else {
        return format!("`{command}` ran on one count of CPUs, and a speedup takes two.");
    };
    let mut verdict = format!(
        "`{command}` is {:.2} times as fast on {} as on {}: {:.0}% of the ideal.",
        last.speedup,
        last.name(),
        first.cpus,
        last.efficiency_percent
    );
    let beyond_doubt = last.speedup * (1.0 + last.error_percent.unwrap_or(0.0).max(2.5) / 50.0);
    let best = report.points.iter().max_by(|a, b| a.speedup.total_cmp(&b.speedup));
    if let Some(best) = best.filter(|best| best.speedup > beyond_doubt) {
        verdict += &format!(" It is fastest on {}.", best.name());
    }
    verdict
}

fn curve(report: &Report, style: Style) -> String {
    let reach = |point: &Point| point.speedup.max(report.ideal(point.cpus));
    let full = report.points.iter().map(reach).fold(1.0, f64::max);
    let cells = |speedup: f64| (BAR_WIDTH * speedup / full).round() as usize;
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

pub fn forecast(report: &Report) -> String {
    let Some(Forecast { cpus, speedup, horizon_cpus, peak_cpus, peak_speedup, .. }) =
        &report.forecast
    else {
        return match report.points.len() {
            ..FEWEST_POINTS => format!("No forecast: that takes {FEWEST_POINTS} counts of CPUs."),
            _ => "No forecast: the Universal Scalability Law does not fit this curve.".into(),
        };
    };
    let horizon = f64::from(*horizon_cpus);
    let peak = if peak_cpus.low >= horizon {
        format!("There is no peak below {horizon} CPUs.")
    } else if peak_cpus.high >= horizon {
        format!("It peaks on {} CPUs or more, at {:.1} or more.", peak_cpus.low, peak_speedup.low)
    } else {
        let (cpus, speedup) = (span(peak_cpus, 0), span(peak_speedup, 1));
        format!("It peaks on {cpus} CPUs, at {speedup}.")
    };
    format!(
        "Forecast by the Universal Scalability Law: a speedup of ~{:.1} ({:.1} to {:.1}) on {cpus} CPUs. {peak}",
        speedup.likely, speedup.low, speedup.high
    )
}

fn span(range: &Range, decimals: usize) -> String {
    let [low, high] = [range.low, range.high].map(|end| format!("{end:.decimals$}"));
    if low == high { format!("~{low}") } else { format!("{low} to {high}") }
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
