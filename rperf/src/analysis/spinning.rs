//! What spinning threads were waiting for. Nobody wakes them, so the samples must tell.

use rustc_hash::{FxHashMap, FxHashSet};

use super::waits::Waits;
use crate::trace::{Call, Primitive, ResourceId, Sample, Trace};

/// The samples of useful work that the spinners of a resource waited for, by index.
pub fn awaited(waits: &Waits, resource: ResourceId) -> Vec<usize> {
    let (trace, usage) = (waits.trace, &waits.usage[resource]);
    if usage.spins.is_empty() {
        return Vec::new();
    }
    let spins = Vec::from_iter(usage.spins.iter().map(|index| &trace.samples[*index]));
    let has_spinner_beside = |sample: &Sample| {
        let from = spins.partition_point(|spin| spin.time + trace.sample_ns / 2 < sample.time);
        let near =
            spins[from..].iter().take_while(|it| it.time < sample.time + trace.sample_ns / 2);
        near.into_iter().any(|spin| spin.tid != sample.tid)
    };
    let meanwhile = Vec::from_iter(waits.work().filter(|(_, sample)| has_spinner_beside(sample)));
    // Otherwise the awaited thread was mostly not at work, and these few are no evidence.
    if 4 * meanwhile.len() < ticks(trace, &spins) {
        return Vec::new();
    }
    let holders = match trace.resources[resource].primitive {
        Primitive::Lock => in_critical_section(waits, &spins, &meanwhile),
        _ => None,
    };
    holders.unwrap_or_else(|| meanwhile.iter().map(|(index, _)| *index).collect())
}

/// At how many ticks of the clock any thread was spinning.
fn ticks(trace: &Trace, spins: &[&Sample]) -> usize {
    FxHashSet::from_iter(spins.iter().map(|spin| spin.time / trace.sample_ns)).len()
}

/// On many cores, most of what runs meanwhile has nothing to do with the lock. Its holder is in a
/// function that takes it, on the lines that follow, and only one holds it at a time.
fn in_critical_section(
    waits: &Waits,
    spins: &[&Sample],
    meanwhile: &[(usize, &Sample)],
) -> Option<Vec<usize>> {
    let trace = waits.trace;
    let ticks = ticks(trace, spins);
    let deepest = spins.iter().map(|spin| trace.path(spin).len()).max()?;
    // The innermost function may only take the lock and return.
    (0..deepest).find_map(|depth| {
        let mut acquisitions = FxHashMap::<_, FxHashSet<u32>>::default();
        for Call { function, line } in spins.iter().filter_map(|spin| trace.path(spin).get(depth)) {
            acquisitions.entry(*function).or_default().insert(*line);
        }
        let lines_past = |call: &Call| {
            let lines = acquisitions.get(&call.function)?.iter();
            lines.filter_map(|line| call.line.checked_sub(*line)).min()
        };
        let distance = |(index, sample): &(usize, &Sample)| {
            Some((trace.path(sample).iter().find_map(lines_past)?, *index))
        };
        let mut after = Vec::from_iter(meanwhile.iter().filter_map(distance));
        after.sort_unstable();
        let furthest = after.get(ticks.saturating_sub(1)).or(after.last())?.0;
        let holders = after.iter().filter(|(lines, _)| *lines <= furthest).map(|(_, index)| *index);
        (4 * after.len() >= ticks).then(|| holders.collect())
    })
}
