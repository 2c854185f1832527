//! The parts of a why report's text beside its causes: what the CPU time went to, the requests, the
//! critical path, and the ceiling on more cores.

use super::report::{Forecast, Kind, Limit, Report, cores, label};
use super::sites::{by_function, describe, own_function};
use super::table::{View, gain};
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::text::paragraph;
use crate::text::units::{count, duration, percent};

const MOST_WORK: usize = 3;
const MOST_LIMITS: usize = 3;
const MOST_STEPS: usize = 8;
/// A function or the kernel with less than this share of the CPU time is left out.
const LEAST_WORK: f64 = 0.05;

/// A few lines, for the first screen.
pub fn summary(report: &Report, style: Style) -> String {
    let sentences = [cpu_time(report), requests(report), ceiling(report)].into_iter().flatten();
    sentences.chain(report.notes.iter().cloned()).map(|it| paragraph(&it, style.width)).collect()
}

pub fn cpu_time(report: &Report) -> Option<String> {
    let all: f64 = report.work.iter().map(|it| it.cpu_ns as f64).sum();
    let shown =
        report.work.iter().take(MOST_WORK).filter(|it| it.cpu_ns as f64 >= LEAST_WORK * all);
    let shown =
        shown.map(|it| format!("{} {}", describe(&it.site, false), percent(it.cpu_ns as f64, all)));
    let kernel: f64 = report.work.iter().map(|it| it.kernel_ns as f64).sum();
    let kernel = if kernel >= LEAST_WORK * all {
        format!("; in the kernel {}", percent(kernel, all))
    } else {
        String::new()
    };
    (all > 0.0).then(|| format!("CPU time: {}{kernel}", Vec::from_iter(shown).join(", ")))
}

fn requests(report: &Report) -> Option<String> {
    let it = report.requests.as_ref()?;
    let tail = if it.has_tail { " `rperf latency` tells why some are slow." } else { "" };
    Some(format!(
        "Requests: {}, p50 {}, p99 {}.{tail}",
        count(it.totals.count),
        duration(it.p50_ns),
        duration(it.p99_ns)
    ))
}

fn whole(cores: f64) -> String {
    if cores < 9.95 { format!("{cores:.1}") } else { format!("{cores:.0}") }
}

/// What happens there.
fn fills(limit: &Limit) -> String {
    let name = &limit.name;
    match limit.kind {
        Kind::Lock => {
            match by_function(&limit.culprits).first().and_then(|it| own_function(it.site)) {
                Some(holder) => format!("{name} is full, held by {holder}"),
                None => format!("{name} is full"),
            }
        }
        Kind::Producer => format!("the one thread that runs {name} is full"),
        kind => format!("{} takes all the time", label(kind, name)),
    }
}

pub fn ceiling(report: &Report) -> Option<String> {
    let horizon = report.limit_horizon?;
    let mut limits = report.limits.iter().filter(|it| it.max_cores.likely <= horizon);
    let Some(first) = limits.next() else {
        return Some(format!(
            "Ceiling: none found. This run could have shown one up to {horizon:.0} cores."
        ));
    };
    let next = limits
        .take(MOST_LIMITS - 1)
        .map(|it| format!("{} at {} cores", label(it.kind, &it.name), whole(it.max_cores.likely)));
    let next = Some(Vec::from_iter(next).join(", "))
        .filter(|it| !it.is_empty())
        .map(|it| format!(" Next: {it}."));
    let [low, likely, high] =
        [first.max_cores.low, first.max_cores.likely, first.max_cores.high].map(whole);
    Some(format!(
        "Ceiling: it could use about {likely} cores ({low} to {high}). Then {}.{}",
        fills(first),
        next.unwrap_or_default()
    ))
}

/// The tables that follow the causes.
pub fn sections(report: &Report, view: &View, style: Style) -> String {
    let mut text = steps(report, style);
    match (&report.forecast, view.cores) {
        (Some(forecast), _) => text += &on_cores(forecast, style),
        (None, Some(_)) => {
            text += "This run has too few samples of useful work for a forecast.\n\n"
        }
        (None, None) => {}
    }
    text
}

fn steps(report: &Report, style: Style) -> String {
    if report.steps.len() < 2 {
        return String::new();
    }
    let mut lengths =
        Vec::from_iter(report.steps.iter().map(|step| std::cmp::Reverse(step.critical_ns)));
    lengths.sort_unstable();
    let least = lengths.get(MOST_STEPS - 1).map_or(0, |it| it.0);
    let shown = report.steps.iter().filter(|step| step.critical_ns >= least).take(MOST_STEPS);
    let rows = shown.map(|step| {
        let command =
            Vec::from_iter(step.command.split(' ').take(2).map(crate::text::paths::file_name))
                .join(" ");
        vec![command, duration(step.start_ns), duration(step.end_ns), duration(step.critical_ns)]
    });
    let columns = [
        Column::Text("Critical path"),
        Column::Number("from"),
        Column::Number("to"),
        Column::Number("on the path"),
    ];
    table(&columns, &Vec::from_iter(rows), 0, style) + "\n"
}

fn on_cores(forecast: &Forecast, style: Style) -> String {
    let heading = format!(
        "On {} cores, with a thread for each, it would be at most {} as fast, and do useful work on {}. Memory bandwidth, shared caches and NUMA can only lower that.",
        forecast.cores,
        gain(Some(forecast.speedup)),
        cores(forecast.at_work)
    );
    let rows = Vec::from_iter(
        forecast.causes.iter().map(|it| vec![label(it.kind, &it.name), cores(it.cores)]),
    );
    let causes = if rows.is_empty() {
        String::new()
    } else {
        table(&[Column::Text("Predicted cause"), Column::Number("cores")], &rows, 2, style)
    };
    paragraph(&heading, style.width) + &causes + "\n"
}
