//! A thread that ends last may have had no more work than its equals: other processes took its CPU,
//! or that CPU was slower. The waiting that such a delay explains is no imbalance.

use rustc_hash::FxHashMap;

use super::culprits::Weighted;
use super::waits::Waits;
use crate::reports::why::report::Kind;
use crate::trace::Trace;

/// A reference loop that took longer than this many times the median was interrupted.
const SLOWEST: u32 = 3;
/// A busy sibling slows a tight loop more than the reference loop, by up to this power, and at most by half.
const MOST_SENSITIVITY: f64 = 1.6;
const FEWEST_SAMPLES: usize = 8;

/// By thread: the core time that others spend waiting for it because of a delay.
pub struct Delays(FxHashMap<u32, f64>);

impl Delays {
    /// Of the threads that other processes held back more than their equals.
    pub fn by_preemption(displaced: &FxHashMap<u32, f64>, width: usize) -> Self {
        let all: f64 = displaced.values().sum();
        let equals = displaced.len().max(width).saturating_sub(1).max(1) as f64;
        let delay = |own: f64| (own - (all - own) / equals).max(0.0) * (width - 1) as f64;
        Self(displaced.iter().map(|(tid, own)| (*tid, delay(*own))).collect())
    }

    /// Of the threads whose CPUs took longer over the reference loop than the others' did.
    pub fn by_cpu_speed(waits: &Waits, width: usize) -> Self {
        let timed = || waits.work().map(|(_, it)| it).filter(|it| it.reference_ns > 0);
        let mut times = Vec::from_iter(timed().map(|it| it.reference_ns));
        times.sort_unstable();
        let longest = times.get(times.len() / 2).map_or(0, |median| median.saturating_mul(SLOWEST));
        // The work that a thread got done is its speed, summed over its samples.
        let mut threads = FxHashMap::<u32, (usize, f64)>::default();
        for sample in timed().filter(|it| it.reference_ns <= longest) {
            let (count, done) = threads.entry(sample.tid).or_default();
            (*count, *done) = (*count + 1, *done + 1.0 / f64::from(sample.reference_ns));
        }
        let (all_count, all_done) =
            threads.values().fold((0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
        let delay = |(tid, (count, done)): (u32, (usize, f64))| {
            let others_speed = (all_done - done) / (all_count - count) as f64;
            let measured = count as f64 * others_speed / done;
            let slowdown = measured.powf(MOST_SENSITIVITY).min(measured.max(2.0));
            let late_ns = count as f64 * (1.0 - 1.0 / slowdown) * waits.trace.sample_ns as f64;
            (count.min(all_count - count) >= FEWEST_SAMPLES)
                .then(|| (tid, late_ns.max(0.0) * (width - 1) as f64))
        };
        Self(threads.into_iter().filter_map(delay).collect())
    }

    /// Takes from each culprit of an imbalance what its thread's delay explains, and returns that.
    /// `total_ns` is what the weights are shares of.
    pub fn excuse(
        &mut self,
        trace: &Trace,
        (culprits, kinds): (&mut Weighted, &[Kind]),
        total_ns: f64,
    ) -> Weighted {
        let uneven = culprits.iter_mut().zip(kinds).filter(|(_, kind)| **kind == Kind::Imbalance);
        let mut by_thread = FxHashMap::<u32, Vec<_>>::default();
        for (culprit, _) in uneven {
            by_thread.entry(trace.samples[culprit.0].tid).or_default().push(culprit);
        }
        let mut excused = Weighted::new();
        for (tid, culprits) in by_thread {
            let blame = total_ns * culprits.iter().map(|(_, share)| share).sum::<f64>();
            let delay = self.0.entry(tid).or_default();
            let used = delay.min(blame);
            *delay -= used;
            for (index, share) in culprits.into_iter().filter(|_| used > 0.0) {
                excused.push((*index, *share * used / blame));
                *share *= 1.0 - used / blame;
            }
        }
        excused
    }
}
