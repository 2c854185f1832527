//! What follows from a budget: each cause's gain and fix, their order, and the verdict.

use std::cmp::Reverse;
use std::f64::consts::SQRT_2;

use super::advice::fix;
use crate::reports::why::report::{Cause, Gain, Kind, Loss, Report, cores};

/// A fix that gains less is minor.
const LEAST_GAIN: f64 = 1.05;
/// With less work than this share of the usable cores, a gain would be a guess.
const LEAST_WORK: f64 = 0.002;
/// A minor cause keeps only this many sites.
const SITES_OF_MINOR_CAUSES: usize = 5;

pub fn conclude(report: &mut Report) {
    let of = |kinds: &[Kind]| kinds.iter().map(|kind| report.cores_of(*kind)).sum::<f64>();
    // No fix in the program's own code brings these cores into use.
    let usable =
        f64::from(report.cores) - of(&[Kind::TooFewThreads, Kind::OtherProcesses, Kind::Steal]);
    let is_busy = of(&[Kind::Work]) >= 0.5 && of(&[Kind::NoDemand]) < usable / 2.0;
    let mut causes = std::mem::take(&mut report.causes);
    for cause in &mut causes {
        cause.cores = report.in_cores(cause.core_ns);
        let is_large = cause.cores >= (LEAST_GAIN - 1.0) * f64::from(report.cores);
        (cause.gain, cause.minor) = match cause.kind {
            Kind::OtherProcesses | Kind::Steal | Kind::NoDemand => (None, true),
            Kind::TooFewThreads => (None, !is_large || !is_busy),
            Kind::Unexplained => (None, !is_large),
            _ => match gain(cause, usable) {
                Some(gain) => (Some(gain), gain.likely < LEAST_GAIN),
                None => (None, !is_large),
            },
        };
        if !matches!(cause.kind, Kind::FalseSharing | Kind::TrueSharing) {
            cause.fix = fix(cause);
        }
        if cause.minor {
            cause.culprits.truncate(SITES_OF_MINOR_CAUSES);
            cause.waiters.truncate(SITES_OF_MINOR_CAUSES);
        }
    }
    // More threads would only queue behind the other causes.
    let comes_late = |cause: &Cause| !cause.minor && cause.kind == Kind::TooFewThreads;
    causes.sort_by_key(|cause| (cause.minor, comes_late(cause), Reverse(cause.core_ns)));
    report.causes = causes;
    report.verdict =
        if report.ranking.is_empty() { verdict(report) } else { ranking_verdict(report) };
}

/// Without the cause, the same cores would get through the rest that much sooner. The range is
/// for what no sample shows: work that contention makes slower, and causes that hide behind this one.
fn gain(cause: &Cause, usable: f64) -> Option<Gain> {
    let rest = usable - cause.cores;
    let likely = (rest > LEAST_WORK * usable).then(|| usable / rest)?;
    // The cost of a cache line is itself an estimate.
    let estimated =
        cause.parts_ns.get(&Loss::CacheLines).map_or(0.0, |ns| *ns as f64 / cause.core_ns as f64);
    let (low, high) = (likely.powf(0.75 - 0.25 * estimated), likely.powf(1.3 + 0.4 * estimated));
    Some(Gain { low: low.max(likely / SQRT_2), likely, high: high.min(likely * SQRT_2) })
}

fn verdict(report: &Report) -> String {
    let (work, all) = (report.cores_of(Kind::Work), f64::from(report.cores));
    let unit = if report.cores == 1 { "core" } else { "cores" };
    let start = format!(
        "{} does useful work on {} of {} {unit}.",
        report.header.target,
        cores(work),
        report.cores
    );
    let largest = report.causes.iter().max_by_key(|cause| cause.core_ns);
    let end = match (report.causes.first().filter(|cause| !cause.minor), largest) {
        (Some(first), _) if 2.0 * first.cores > all - work => {
            format!("Most of the rest is lost to {}.", first.label())
        }
        (Some(first), _) => format!("The first thing to fix is {}.", first.label()),
        (None, Some(largest)) if largest.cores >= 0.15 * all => match largest.kind {
            Kind::NoDemand => "It has too little load to use more: it waits for requests.".into(),
            Kind::OtherProcesses | Kind::Steal => {
                format!(
                    "Most of the rest went to {}: {} cores, which may hide other causes.",
                    largest.label(),
                    cores(largest.cores)
                )
            }
            _ => "It has too little to do to use more.".into(),
        },
        _ if report.cores == 1 => "Nothing holds it back there.".into(),
        _ => "It scales: no fix that rperf can see would gain 5%.".into(),
    };
    format!("{start} {end}")
}

fn ranking_verdict(report: &Report) -> String {
    let start = format!(
        "Useful work takes {} of {} cores in {}.",
        cores(report.cores_of(Kind::Work)),
        report.cores,
        report.header.target
    );
    match report.ranking.first().and_then(|first| Some((first, first.kind?))) {
        Some((first, kind)) => {
            let lost = cores(report.in_cores(first.lost_ns));
            format!(
                "{start} {} loses the most: {lost} cores, first to {}.",
                first.name,
                kind.name()
            )
        }
        None => format!("{start} Nothing there loses cores to a cause that shows without stacks."),
    }
}
