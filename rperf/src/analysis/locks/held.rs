//! How much of the work is done under each lock. No machine can keep more cores at work than the
//! inverse of that share.

use rustc_hash::FxHashMap;

use crate::trace::{CpuState, Holding, ResourceId, Sample, SiteId, Trace};

/// Code that ran with a lock held at this share of its samples is in the critical section.
const NEARLY_ALWAYS: f64 = 0.9;
/// The critical section's own code must have this share of the holding, or it shares its code with
/// the rest, and cannot be told from that.
const LEAST_TOLD_APART: f64 = 0.4;

/// A lock that was watched at fewer samples has no share.
const FEWEST_LOOKS: u32 = 50;

/// A resource's fullest lock.
#[derive(Clone, Debug)]
pub struct Held {
    pub resource: ResourceId,
    /// Of the samples of work. Time that a holder sleeps is not in it.
    pub share: f64,
    /// How many samples of work there were while the lock was watched.
    pub looks: u32,
    /// The samples of its holders, by index. Without an owner, they are inferred from the code.
    pub holders: Vec<usize>,
    pub has_owner: bool,
}

/// Largest share first.
pub fn held(trace: &Trace) -> Vec<Held> {
    let mut all = Vec::from_iter(trace.holdings.iter().filter_map(|it| measure(trace, it)));
    // A lock that was watched for a moment must not hide the others of its class by chance.
    let at_least = |it: &Held| it.share - (it.share / f64::from(it.looks)).sqrt();
    all.sort_by(|a, b| a.resource.cmp(&b.resource).then(at_least(b).total_cmp(&at_least(a))));
    all.dedup_by_key(|held| held.resource);
    all.sort_by(|a, b| b.share.total_cmp(&a.share));
    all
}

fn measure(trace: &Trace, holding: &Holding) -> Option<Held> {
    let before = |time: u64| trace.samples.partition_point(|sample| sample.time < time);
    let periods = holding.watched.iter().filter(|period| !period.is_empty());
    let watched =
        periods.flat_map(|period| &trace.samples[before(period.start)..before(period.end)]);
    let work = watched.clone().filter(|sample| sample.state == CpuState::Work);
    let looks = u32::try_from(work.clone().count()).ok().filter(|looks| *looks >= FEWEST_LOOKS)?;
    let works =
        |index: &usize| trace.samples.get(*index).is_some_and(|it| it.state == CpuState::Work);
    let of_work =
        |indexes: &[u32]| Vec::from_iter(indexes.iter().map(|it| *it as usize).filter(works));
    let (samples, holders) = if holding.has_owner {
        let holders = of_work(&holding.owned);
        (holders.len() as f64, holders)
    } else {
        // Memory that is no lock any more may look held for ever, with nobody waiting.
        let is_stuck = holding.held.len() == watched.count() && !is_awaited(trace, holding);
        (!is_stuck).then(|| infer(trace, holding, work, of_work(&holding.held)))?
    };
    let (resource, has_owner) = (holding.resource, holding.has_owner);
    Some(Held { resource, share: (samples / f64::from(looks)).min(1.0), looks, holders, has_owner })
}

fn is_awaited(trace: &Trace, holding: &Holding) -> bool {
    let mut points = trace.schedule.waits.iter().filter_map(|wait| wait.point);
    points.any(|point| point.resource == holding.resource)
        || trace.samples.iter().any(|sample| sample.state == CpuState::Spinning(holding.resource))
}

/// How many samples held a lock that has no owner, and the likeliest ones.
///
/// While it is held, one of the running threads holds it, unless the holder has lost its CPU. The
/// code tells that case: a critical section never runs with the lock free.
fn infer<'a>(
    trace: &Trace,
    holding: &Holding,
    work: impl Iterator<Item = &'a Sample>,
    held: Vec<usize>,
) -> (f64, Vec<usize>) {
    let mut sites = FxHashMap::<SiteId, (f64, f64)>::default();
    work.for_each(|sample| sites.entry(sample.site).or_default().1 += 1.0);
    held.iter().for_each(|index| sites.entry(trace.samples[*index].site).or_default().0 += 1.0);
    let site_of = |index: usize| sites[&trace.samples[index].site];
    let is_inside = |index: &usize| site_of(*index).0 >= NEARLY_ALWAYS * site_of(*index).1;
    // A site with few samples may be held at all of them by chance.
    let likelihood = |index: &&usize| site_of(**index).0 / (site_of(**index).1 + 1.0);
    let pid_of = |sample: &Sample| trace.schedule.threads.get(&sample.tid).map(|thread| thread.pid);

    let (mut running, mut holders, mut inside) = (0.0, Vec::new(), Vec::new());
    let is_one_tick = |a: &usize, b: &usize| {
        trace.samples[*a].time.abs_diff(trace.samples[*b].time) < trace.sample_ns / 2
    };
    for tick in held.chunk_by(is_one_tick) {
        let first = &trace.samples[tick[0]];
        let fellows =
            trace.samples_around(first.time).iter().filter(|it| pid_of(it) == pid_of(first));
        let is_waiter = |it: &&Sample| it.state == CpuState::Spinning(holding.resource);
        running +=
            tick.len() as f64 / fellows.filter(|it| !is_waiter(it)).count().max(tick.len()) as f64;
        let likeliest = tick.iter().max_by(|a, b| likelihood(a).total_cmp(&likelihood(b)));
        holders.extend(likeliest);
        inside.extend(likeliest.copied().filter(is_inside));
    }
    match inside.len() as f64 {
        count if count >= LEAST_TOLD_APART * running => (count, inside),
        _ => (running, holders),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TICKS: u64 = 2000;

    /// At `percent` of all samples, a thread holds the lock. At `preempted` percent of the other
    /// ticks, a thread that has lost its CPU does.
    fn share(
        threads: u32,
        percent: u64,
        preempted: u64,
        sites_differ: bool,
        has_owner: bool,
    ) -> f64 {
        let mut trace = Trace { sample_ns: 1000, ..Trace::default() };
        let mut holding = Holding { has_owner, ..Holding::default() };
        holding.watched.push(0..u64::MAX);
        for tick in 0..TICKS {
            let is_running = tick % 100 < percent * u64::from(threads);
            for tid in 0..threads {
                let is_holder = is_running && u64::from(tid) == tick % u64::from(threads);
                let index = trace.samples.len() as u32;
                holding.held.extend((is_running || tick / 100 * 5 < preempted).then_some(index));
                holding.owned.extend((is_holder && has_owner).then_some(index));
                let site = usize::from(is_holder && sites_differ);
                trace.samples.push(Sample {
                    time: 1000 * tick + u64::from(tid),
                    tid,
                    site,
                    ..Sample::default()
                });
            }
        }
        trace.holdings.push(holding);
        held(&trace)[0].share * 100.0
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(16))]

        #[test]
        fn the_share_is_found_with_or_without_an_owner(threads in 1..4u32, percent in 5..20u64) {
            // An owner, or code of its own, shows a holder that has lost its CPU.
            for (preempted, sites_differ, has_owner) in
                [(20, false, true), (0, false, false), (0, true, false), (5, true, false)]
            {
                let found = share(threads, percent, preempted, sites_differ, has_owner);
                prop_assert!((found - percent as f64).abs() < 0.01, "{found}");
            }
        }
    }
}
