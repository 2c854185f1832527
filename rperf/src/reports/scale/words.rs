//! The sentences that the table and the page share.

use super::forecast::FEWEST_POINTS;
use super::report::{Ceiling, Explanation, Forecast, GapPart, Inflated, Point, Range, Report};
use crate::reports::why::report::{Cause, Kind};
use crate::text::fit;

const LONGEST_COMMAND: usize = 60;
/// A smaller gap gets no blame in the verdict.
const GOOD_EFFICIENCY_PERCENT: f64 = 90.0;
/// Parts of a gap below this share of the ideal are within what one traced run can tell.
const LEAST_PART: f64 = 0.02;

/// Two forecasts whose ranges lie this far apart disagree.
const DISAGREEMENT: f64 = 1.1;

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
    if let Some(part) =
        last.gap.first().filter(|_| last.efficiency_percent < GOOD_EFFICIENCY_PERCENT)
    {
        verdict += &format!(" The largest part of the gap is {}.", cause(part));
    }
    verdict
}

/// The parts of a point's gap that are worth a word.
pub fn notable_parts<'a>(
    report: &Report,
    point: &'a Point,
) -> impl Iterator<Item = &'a GapPart> + use<'a> {
    let least = LEAST_PART * report.ideal(point.cpus);
    point.gap.iter().filter(move |part| part.speedup >= least)
}

pub fn cause(part: &GapPart) -> String {
    match (part.kind, &part.name) {
        (Kind::Work, _) => "work that takes more CPU time".into(),
        (kind, Some(name)) => Cause::new(kind, name).label(),
        (kind, None) => kind.name().into(),
    }
}

pub fn explanation(site: &Inflated) -> String {
    let object =
        |before| site.object.as_ref().map(|name| format!("{before}{name}")).unwrap_or_default();
    match site.explanation {
        Some(Explanation::Spin) => format!("spinning{}", object(" on ")),
        Some(Explanation::ContendedLine) => format!("a contended line{}", object(": ")),
        Some(Explanation::Lock) => format!("the lock{}", object(" ")),
        Some(Explanation::Memory) => "memory, by inference".into(),
        None => "no spin or contended line".into(),
    }
}

/// `None` unless the first and the last point were traced.
pub fn inflation(report: &Report) -> Option<String> {
    let [first, .., last] = &report.points[..] else { return None };
    let span = format!("on {} than on {}", last.name(), first.cpus);
    (first.why.is_some() && last.why.is_some()).then(|| match report.inflated.is_empty() {
        true => format!("No function clearly takes more CPU time {span}."),
        false => format!("These take more CPU time for the same work {span}:"),
    })
}

pub fn memory(report: &Report) -> Option<String> {
    let site = report.inflated.iter().find(|site| site.explanation == Some(Explanation::Memory))?;
    let reached =
        |point: &Point| Some(format!("{:.1} GB/s on {}", point.memory_gb_per_s?, point.name()));
    let reached = report.points.iter().filter_map(reached).reduce(|a, b| format!("{a} and {b}"));
    Some(format!(
        "Memory is the likely limit. This is an inference: the samples of {} sit on loads that stream \
         through memory, and nothing else explains its growth.{}",
        site.site.function.as_deref().unwrap_or("the code"),
        reached.map(|it| format!(" Here `rperf bench numa` reads {it}.")).unwrap_or_default()
    ))
}

pub fn forecast(report: &Report) -> String {
    let Some(ceiling) = &report.ceiling else { return by_the_law(report) };
    let Ceiling { cpus, speedup: Range { low, likely, high }, limit, max_cores } = ceiling;
    let mut text = format!(
        "Forecast from the ceiling: a speedup of at most ~{likely:.1} ({low:.1} to {high:.1}) on {cpus} CPUs. "
    );
    text += &match limit.as_ref().zip(*max_cores) {
        Some((limit, cores)) => {
            format!("The first limit is {limit}, at {} cores.", span(&cores, 1))
        }
        None => "The traced run found no limit.".into(),
    };
    let disagreement = match &report.forecast {
        None if report.points.len() < FEWEST_POINTS => return text,
        Some(law) if law.speedup.high * DISAGREEMENT < *low => {
            " The two disagree: the curve bends sooner than that explains, as for memory or shared caches."
        }
        Some(law) if law.speedup.low > high * DISAGREEMENT => {
            " The two disagree: the measured counts did not reach that limit, so the law cannot know it."
        }
        _ => "",
    };
    format!("{} {text}{disagreement}", by_the_law(report))
}

fn by_the_law(report: &Report) -> String {
    let Some(Forecast { cpus, speedup, horizon_cpus, peak_cpus, peak_speedup, .. }) =
        &report.forecast
    else {
        return match report.points.len() {
            ..FEWEST_POINTS => {
                format!("No forecast: that takes a traced run, or {FEWEST_POINTS} counts of CPUs.")
            }
            _ => "The Universal Scalability Law does not fit this curve.".into(),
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
