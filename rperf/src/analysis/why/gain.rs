//! Makes a cause of each row, with what its fix would gain.

use std::collections::BTreeMap;

use super::ledger::{Account, total};
use super::rows::Row;
use super::{Context, advice, blame, evidence};
use crate::reports::why::report::{Cause, Gain, Kind, LEAST_GAIN, Loss};

/// With fewer instants, any cause could be chance.
const FEWEST_INSTANTS: usize = 10;
/// With less work than this share of the usable cores, a gain would be a guess.
const LEAST_WORK: f64 = 0.002;
/// What a collector takes of a program that is well tuned: G1's default goal is a thirteenth.
const USUAL_COLLECTION: f64 = 0.08;
/// Waking a thread takes time however well a program is written: 2% to 5% in the healthy ones that
/// were measured, in a virtual machine.
const USUAL_SCHEDULING: f64 = 0.05;
/// Minor causes of different kinds count together once they take this share of the usable cores.
const LARGE_TOGETHER: f64 = 0.2;
/// The logarithm of a gain is good to this part, for what no sample shows: work that contention
/// makes slower, and causes that hide behind this one. A cache line's cost is itself an
/// estimate, and a collector slows the code around it too.
const MODEL_ERROR: f64 = 0.2;
const MODEL_ERROR_OF_LINES: f64 = 0.6;

/// In cores, on average.
struct Cores {
    all: f64,
    /// Those that a fix in the program's own code could bring into use.
    usable: f64,
    /// Those on which anything ran.
    busy: f64,
    work: f64,
}

pub fn causes(context: &Context, rows: &[Row]) -> Vec<Cause> {
    let duration = context.trace.duration_ns().max(1) as f64;
    let of = |wanted: fn(Kind) -> bool| {
        rows.iter().filter(|row| wanted(row.kind)).map(Row::ns).sum::<f64>() / duration
    };
    let all = context.subject.cpus.len() as f64;
    let mut usable =
        all - of(|it| matches!(it, Kind::TooFewThreads | Kind::OtherProcesses | Kind::Steal));
    if let Some(loads) = &context.loads {
        // While it has requests, a server can use as many cores as it has of those.
        let serving = loads.iter().filter(|it| it.is_saturated && it.in_flight > 0.5).count();
        usable = usable.min(
            (usable - of(|it| it == Kind::NoDemand)) * loads.len() as f64 / serving.max(1) as f64,
        );
    }
    let idle = rows.iter().map(|row| row.share_of(Loss::Idle) * row.ns()).sum::<f64>() / duration;
    let cores = Cores { all, usable, busy: all - idle, work: all - of(|_| true) };
    let mut causes = Vec::from_iter(rows.iter().map(|row| cause(context, row, &cores)));
    causes.retain(|cause| cause.core_ns > 0);
    if context.instants.all.len() < FEWEST_INSTANTS {
        causes.iter_mut().for_each(|cause| (cause.minor, cause.gain) = (true, None));
    }

    let saved =
        |cause: &Cause| cause.gain.filter(|_| cause.minor).map_or(0.0, |it| 1.0 - 1.0 / it.likely);
    causes.sort_by(|a, b| saved(b).total_cmp(&saved(a)));
    let together: f64 = causes.iter().map(saved).sum();
    let mut left = if together >= LARGE_TOGETHER { together } else { 0.0 };
    for cause in &mut causes {
        if left > LARGE_TOGETHER / 2.0 && saved(cause) > 0.0 {
            left -= saved(cause);
            cause.minor = false;
            cause.evidence.push(format!(
                "It is one of several small causes that together take {:.0}% of the time.",
                100.0 * together
            ));
        }
    }
    causes
}

fn cause(context: &Context, row: &Row, cores: &Cores) -> Cause {
    let duration = context.trace.duration_ns().max(1) as f64;
    let mut parts = BTreeMap::<Loss, f64>::new();
    row.charges.iter().for_each(|charge| *parts.entry(charge.loss).or_default() += charge.ns);
    let parts_ns = BTreeMap::from_iter(parts.into_iter().map(|(loss, ns)| (loss, ns as u64)));
    let lost = total(row.charges.iter().filter(|it| it.delays)) / duration;
    let is_large = lost >= (LEAST_GAIN - 1.0) * cores.all;
    let reordered =
        row.step.and_then(|pid| context.programs.saved_by_starting_first(context.trace, pid));
    let reordered = reordered
        .map(|ns| ns as f64 / duration)
        .filter(|saved| *saved >= 0.5 * lost / cores.usable);
    let is_usual =
        |usual: f64| (1.0 - usual) / (1.0 - lost / cores.usable).max(LEAST_WORK) < LEAST_GAIN;
    let saved = match row.kind {
        Kind::OtherProcesses
        | Kind::Steal
        | Kind::NoDemand
        | Kind::Unexplained
        | Kind::Deadlock => None,
        // More threads help only a program that keeps those busy which it has.
        Kind::TooFewThreads => (cores.work >= 0.5).then(|| lost / (cores.usable + lost)),

        _ => Some(reordered.unwrap_or(1.0).min(lost / cores.usable)),
    };
    let gain = saved
        .filter(|saved| 1.0 - saved > LEAST_WORK)
        .map(|saved| gain(context, row, saved, cores));
    let mut cause = Cause {
        primitive: match row.account {
            Account::Turn(id) if row.kind == Kind::Lock => {
                Some(context.trace.resources[id].type_name.clone())
            }
            _ => None,
        },
        core_ns: parts_ns.values().sum(),
        parts_ns,
        gain,
        minor: match row.kind {
            Kind::OtherProcesses | Kind::Steal | Kind::NoDemand => true,
            Kind::TooFewThreads => gain.is_none_or(|it| it.likely < LEAST_GAIN),
            Kind::Gc => is_usual(USUAL_COLLECTION),
            Kind::Scheduling => is_usual(USUAL_SCHEDULING),
            _ => gain.map_or(!is_large, |it| it.likely < LEAST_GAIN),
        },
        culprits: blame::culprits(context, row),
        waiters: blame::waiters(context, row),
        evidence: evidence::of_row(context, row),
        chain: evidence::chain(context, row),
        ..Cause::new(row.kind, &row.name)
    };
    advice::advise(
        &advice::Case { context, row, is_started_late: reordered.is_some() },
        &mut cause,
    );
    cause
}

/// Without the cause, the run would take this share of its time less.
fn gain(context: &Context, row: &Row, saved: f64, cores: &Cores) -> Gain {
    // A server's clients on the same CPUs need more of them too.
    let kept_busy = cores.busy
        - (1.0 - row.share_of(Loss::Idle)) * row.ns() / context.trace.duration_ns() as f64;
    let most = if context.loads.is_some() {
        (cores.all / kept_busy.max(LEAST_WORK)).max(1.0)
    } else {
        f64::MAX
    };
    let observations = context.instants.all.len().max(1) as f64;
    let sampling_error = 2.0 * (saved * (1.0 - saved) / observations).sqrt();
    let model_error = MODEL_ERROR
        + (MODEL_ERROR_OF_LINES - MODEL_ERROR)
            * (row.share_of(Loss::CacheLines) + row.share_of(Loss::Collecting));
    let factor = |saved: f64| (1.0 / (1.0 - saved).max(LEAST_WORK / 2.0)).clamp(1.0, most);
    // The error does not grow without end: a large gain is about as sure as a threefold one.
    let widened = |factor: f64, by: f64| factor * factor.min(3.0).powf(by);
    Gain {
        low: widened(factor(saved - sampling_error), -model_error),
        likely: factor(saved),
        high: widened(factor(saved + sampling_error), model_error),
    }
}
