//! What the clock's samples show of the code that a resource's waiters wait for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::evidence::AwaitedCode;
use crate::analysis::locks::Release;
use crate::trace::{Call, CpuState, ResourceId, Sample, Trace, Wait};

/// A share is judged on at most this many samples.
const MOST_EXAMINED: usize = 512;
/// The awaited code is the fewest calls that have this share of the awaited samples.
const COVERED_SHARE: f64 = 0.8;

pub struct Samples<'a> {
    trace: &'a Trace,
    /// Each thread's samples of work, in order.
    work: FxHashMap<u32, Vec<&'a Sample>>,
    spins: FxHashMap<ResourceId, Vec<&'a Sample>>,
}

impl<'a> Samples<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let mut samples = Self { trace, work: Default::default(), spins: Default::default() };
        for sample in &trace.samples {
            match sample.state {
                CpuState::Work => samples.work.entry(sample.tid).or_default().push(sample),
                CpuState::Spinning(id) => samples.spins.entry(id).or_default().push(sample),
                _ => {}
            }
        }
        samples
    }

    pub fn awaited_code<'b>(
        &self,
        resource: ResourceId,
        waits: &[&Wait],
        releases: impl Iterator<Item = &'b Release<'b>>,
    ) -> Option<AwaitedCode> {
        let spins = self.spins.get(&resource).map_or(&[][..], Vec::as_slice);
        let mut awaited = Vec::from_iter(releases.flat_map(|it| self.before(it)).copied());
        awaited.extend(spins.iter().flat_map(|spin| self.beside(spin)));
        let most_awaited = by_frequency(awaited.iter().map(|it| it.tid)).first()?.0;
        let calls = by_frequency(awaited.iter().filter_map(|it| self.call_of(it)));
        let mut left = COVERED_SHARE * awaited.len() as f64;
        let is_needed = |(_, count): &&(_, usize)| {
            left -= *count as f64;
            left + *count as f64 > 0.0
        };
        let code = FxHashSet::from_iter(calls.iter().take_while(is_needed).map(|(call, _)| *call));
        let is_inside = |it: &&Sample| self.call_of(it).is_some_and(|call| code.contains(&call));

        let waiters = self.waiters(waits, spins);
        let work = self.trace.samples.iter().filter(|it| it.state == CpuState::Work);
        let inside = Vec::from_iter(work.filter(is_inside));
        let is_a_waiters = |it: &&Sample| it.tid != most_awaited && waiters.contains(&it.tid);
        let of_waiters = Vec::from_iter(inside.iter().copied().filter(is_a_waiters));
        let company = |sample: &Sample| self.beside(sample).filter(is_inside).count();
        let most = (3 * waiters.len()).div_ceil(4).max(2);
        Some(AwaitedCode {
            samples: inside.len(),
            by_waiters: of_waiters.len() as f64 / inside.len().max(1) as f64,
            overlapping: share_of(&of_waiters, |sample| company(sample) > 0),
            crowded: (most <= self.trace.machine.cpus.len())
                .then(|| share_of(&inside, |sample| 1 + company(sample) >= most)),
        })
        // On one CPU all code is exclusive.
        .filter(|_| {
            self.trace
                .samples
                .windows(2)
                .any(|it| it[1].time - it[0].time < self.trace.sample_ns / 2)
        })
    }

    /// Without a thread that signals a condition variable, and sleeps in it for a moment too.
    fn waiters(&self, waits: &[&Wait], spins: &[&Sample]) -> FxHashSet<u32> {
        let mut waited = FxHashMap::<u32, u64>::default();
        let slept = waits.iter().map(|wait| (wait.tid, wait.woken - wait.start));
        for (tid, ns) in slept.chain(spins.iter().map(|spin| (spin.tid, self.trace.sample_ns))) {
            *waited.entry(tid).or_default() += ns;
        }
        let least = waited.values().sum::<u64>() / waited.len().max(1) as u64 / 10;
        waited.into_iter().filter(|(_, ns)| *ns >= least).map(|(tid, _)| tid).collect()
    }

    /// The waker's work while the others waited for it.
    fn before(&self, release: &Release) -> &[&'a Sample] {
        let work = self.work.get(&release.waker).map_or(&[][..], Vec::as_slice);
        let until = |time: u64| work.partition_point(|sample| sample.time < time);
        let end = release.wait.woken;
        &work[until(end - release.caused_ns / release.waiters.max(1))..until(end)]
    }

    /// The work that other threads did at the same moment.
    fn beside(&self, sample: &Sample) -> impl Iterator<Item = &'a Sample> + use<'a> {
        let (tid, others) = (sample.tid, self.trace.samples_around(sample.time).iter());
        others.filter(move |other| other.tid != tid && other.state == CpuState::Work)
    }

    /// One function may be called both inside a critical section and outside it.
    fn call_of(&self, sample: &Sample) -> Option<(usize, u32)> {
        let path = self.trace.path(sample);
        path.get(1).or(path.first()).map(|Call { function, line }| (*function, *line))
    }
}

/// The commonest first.
fn by_frequency<T: Ord>(items: impl Iterator<Item = T>) -> Vec<(T, usize)> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}

fn share_of(samples: &[&Sample], holds: impl Fn(&Sample) -> bool) -> f64 {
    let examined = samples.iter().step_by(samples.len().div_ceil(MOST_EXAMINED).max(1));
    examined.clone().filter(|sample| holds(sample)).count() as f64 / examined.count().max(1) as f64
}
