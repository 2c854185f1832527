//! Finds the code that ran while an account was charged, and what kind of cause that makes it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::grid::Grid;
use super::ledger::Charges;
use super::peers::{self, Routine};
use super::roots::Roots;
use crate::reports::why::report::{Kind, Loss};
use crate::trace::{ResourceId, Sample};

/// A short wait is seen at a sample, but seldom at the nearest instant too. It then counts as
/// this share of the account's mean.
const LEAST_WEIGHT: f64 = 0.5;

/// Samples by index, with weights that add up to one.
pub type Weighted = Vec<(usize, f64)>;

fn normalised(samples: impl Iterator<Item = (usize, f64)>, share: f64) -> Weighted {
    let samples = Vec::from_iter(samples.filter(|(_, weight)| *weight > 0.0));
    let all: f64 = samples.iter().map(|(_, weight)| weight).sum();
    samples.into_iter().map(|(index, weight)| (index, share * weight / all)).collect()
}

/// What the sleepers and spinners of a resource waited for, by how many cores that cost.
pub fn of_resource(roots: &Roots, grid: Grid, id: ResourceId, charges: &Charges) -> Weighted {
    let samples = &roots.waits.trace.samples;
    let least = LEAST_WEIGHT * charges.total() / charges.over_time.len().max(1) as f64;
    let weigh = |index: &usize| {
        let charged = charges.over_time.get(&grid.nearest(samples[*index].time));
        (*index, charged.copied().unwrap_or(least))
    };
    let (slept_for, spun_for) = (&roots.waits.usage[id].awaited, &roots.behaviours[id].spun_for);
    let spinning = if spun_for.is_empty() { 0.0 } else { charges.of(Loss::Spinning) };
    let sleeping =
        if slept_for.is_empty() { 0.0 } else { charges.total() - charges.of(Loss::Spinning) };
    let shares = [(slept_for, sleeping), (spun_for, spinning)].into_iter();
    let shares = shares.filter(|(_, ns)| *ns > 0.0);
    shares
        .flat_map(|(awaited, ns)| normalised(awaited.iter().map(weigh), ns / (sleeping + spinning)))
        .collect()
}

/// Everything that ran while cores were left over.
pub fn of_phase(roots: &Roots, grid: Grid, charges: &Charges) -> Weighted {
    let trace = roots.waits.trace;
    let weigh = |(index, sample): (usize, &Sample)| {
        let charged = charges.over_time.get(&grid.nearest(sample.time))?;
        Some((index, charged / trace.samples_around(sample.time).len().max(1) as f64))
    };
    normalised(roots.waits.work().filter_map(weigh), 1.0)
}

/// The kind of cause that each culprit makes. `resource` is what others waited on, if anything.
pub fn kinds(roots: &Roots, resource: Option<ResourceId>, culprits: &Weighted) -> Vec<Kind> {
    let (waits, trace) = (&roots.waits, roots.waits.trace);
    let waiters = resource.map_or(&waits.subject.threads, |id| &waits.usage[id].waiters);
    let waiters_work = waits.work().filter(|(_, sample)| waiters.contains(&sample.tid));
    if resource.is_some_and(|id| roots.behaviours[id].is_only_polled) {
        return vec![Kind::Spin; culprits.len()];
    }
    let blamed = FxHashSet::from_iter(culprits.iter().map(|(index, _)| *index));
    // A producer may wait on its own condition variable now and then, and is still no consumer.
    let sole_waker = resource.and_then(|id| waits.usage[id].sole_waker());
    let together =
        waiters_work.filter(|(index, it)| !blamed.contains(index) && Some(it.tid) != sole_waker);
    let routine = Routine::of(trace, together.map(|(_, sample)| sample));
    let shared = routine.shared_functions(waits);
    let mut is_producer = FxHashMap::default();
    let kind = |(index, _): &(usize, f64)| {
        let sample = &trace.samples[*index];
        let produces =
            || resource.is_some() && peers::works_alongside(waits, sample.tid, (waiters, &routine));
        let path = trace.path(sample);
        if routine.includes(path) && path.iter().any(|call| shared.contains(&call.function)) {
            Kind::Imbalance
        } else if *is_producer.entry(sample.tid).or_insert_with(produces) {
            Kind::Producer
        } else if peers::runs_in_parallel(trace, sample) {
            Kind::TooFewThreads
        } else {
            Kind::Serial
        }
    };
    culprits.iter().map(kind).collect()
}
