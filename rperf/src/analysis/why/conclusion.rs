//! What follows from a report's causes: their order, the outcome and the verdict.

use std::cmp::Reverse;

use crate::reports::why::report::{
    AWAITING_INPUT, Cause, Kind, Outcome, Report, SLOWER_CPU, cores,
};

/// With fewer instants, the shares are rough.
pub const FEW_INSTANTS: u64 = 50;
/// A run in which others took this share of the cores cannot clear a program.
const DISTURBED: f64 = 0.25;
/// The cores are full if this share of them is neither idle for lack of work nor of threads.
const FULL: f64 = 0.7;
/// A minor cause keeps only this many sites.
const SITES_OF_MINOR_CAUSES: usize = 5;

pub fn conclude(report: &mut Report) {
    let mut causes = std::mem::take(&mut report.causes);
    for cause in &mut causes {
        cause.cores = report.in_cores(cause.core_ns);
        if cause.minor {
            cause.culprits.truncate(SITES_OF_MINOR_CAUSES);
            cause.waiters.truncate(SITES_OF_MINOR_CAUSES);
        }
    }
    // More threads would only queue behind a cause that takes a good part of those it has.
    let is_large = |it: &Cause| {
        !it.minor && it.kind != Kind::TooFewThreads && it.gain.is_none_or(|it| it.likely >= 1.25)
    };
    let has_large = causes.iter().any(is_large);
    let comes_late = |cause: &Cause| has_large && !cause.minor && cause.kind == Kind::TooFewThreads;
    causes.sort_by_key(|cause| (cause.minor, comes_late(cause), Reverse(cause.core_ns)));
    report.causes = causes;
    let (outcome, sentence) = outcome(report);
    report.outcome = Some(outcome);
    report.verdict = match report.ranking.is_empty() {
        true => format!("{} {sentence}", opening(report)),
        false => ranking_verdict(report),
    };
}

fn opening(report: &Report) -> String {
    let (work, unit) =
        (cores(report.cores_of(Kind::Work)), if report.cores == 1 { "core" } else { "cores" });
    let waiting = report.requests.as_ref().filter(|it| it.in_flight >= 1.5);
    let waiting = waiting
        .map(|it| format!(", with {:.0} requests in flight", it.in_flight))
        .unwrap_or_default();
    format!(
        "{} does useful work on {work} of {} {unit}{waiting}.",
        report.header.target, report.cores
    )
}

/// Nothing follows from absence: a program is cleared only by full cores, or by sockets on which
/// nothing waited.
fn outcome(report: &Report) -> (Outcome, String) {
    let (all, work) = (f64::from(report.cores), report.cores_of(Kind::Work));
    if let Some(first) = report.causes.first().filter(|cause| !cause.minor) {
        let outcome =
            if first.kind == Kind::Unexplained { Outcome::Unknown } else { Outcome::Limited };
        return (
            outcome,
            match 2.0 * first.cores > all - work {
                true => format!("Most of the rest is lost to {}.", first.label()),
                false => format!("The first thing to fix is {}.", first.label()),
            },
        );
    }
    let unknown =
        |why: &str| (Outcome::Unknown, format!("This run cannot tell what limits it: {why}."));
    let others = report.causes.iter().filter(|it| {
        matches!(it.kind, Kind::OtherProcesses | Kind::Steal) && it.name != SLOWER_CPU
    });
    let (taken, without_demand) =
        (others.clone().map(|it| it.cores).sum::<f64>(), report.cores_of(Kind::NoDemand));
    let unverified =
        report.causes.iter().filter(|it| it.name == AWAITING_INPUT).map(|it| it.cores).sum::<f64>();
    let without_threads = report.cores_of(Kind::TooFewThreads);
    if let Some(blind_spot) = report.header.blind_spots.first() {
        unknown(blind_spot)
    } else if report.instants < FEW_INSTANTS {
        unknown("it was too short")
    } else if let Some(largest) = others
        .into_iter()
        .next()
        .filter(|_| taken >= DISTURBED * all && without_demand < DISTURBED * all)
    {
        unknown(&format!(
            "{} cores went to {}, so measure on CPUs of its own",
            cores(taken),
            largest.label()
        ))
    } else if without_demand + without_threads <= (1.0 - FULL) * all {
        (Outcome::Busy, "Its cores are full, and no fix that rperf can see would gain 5%.".into())
    } else if unverified >= without_demand / 2.0 {
        unknown("it waits for input, and rperf could not see whether any was there")
    } else {
        (
            Outcome::Headroom,
            "It has too little load to use more: no request waits for the idle cores.".into(),
        )
    }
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
