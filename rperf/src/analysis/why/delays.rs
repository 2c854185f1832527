//! A thread that ends last may have had no more work than its equals: other processes took its CPU,
//! or that CPU was slower. The waiting that such a delay explains is no imbalance.

use rustc_hash::FxHashMap;

use super::Context;
use super::ledger::Charge;

/// A reference loop that took longer than this many times the median was interrupted.
const SLOWEST: u32 = 3;
const FEWEST_SAMPLES: usize = 8;

/// By thread: the core time that others spend waiting for it because of a delay.
pub struct Delays(FxHashMap<u32, f64>);

impl Delays {
    /// Of the threads that other processes held back more than their equals.
    pub fn by_preemption(context: &Context) -> Self {
        let (displaced, width) = (&context.instants.displaced, context.parallelism);
        let all: f64 = displaced.values().sum();
        let equals = displaced.len().max(width).saturating_sub(1).max(1) as f64;
        let delay = |own: f64| (own - (all - own) / equals).max(0.0) * (width - 1) as f64;
        Self(displaced.iter().map(|(tid, own)| (*tid, delay(*own))).collect())
    }

    /// Of the threads whose CPUs took longer over the reference loop than the others' did.
    pub fn by_cpu_speed(context: &Context) -> Self {
        let timed = || context.cpu.work().filter(|it| it.reference_ns > 0);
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
            let late_ns = (count as f64 - done / others_speed) * context.cpu.each_ns;
            (count.min(all_count - count) >= FEWEST_SAMPLES)
                .then(|| (tid, late_ns.max(0.0) * (context.parallelism - 1) as f64))
        };
        Self(threads.into_iter().filter_map(delay).collect())
    }

    /// Takes from the charges of an imbalance what their culprits' delays explain, and returns that.
    pub fn excuse(&mut self, charges: &mut [Charge]) -> Vec<Charge> {
        let culprit = |charge: &Charge| charge.root.culprit.map(|it| it.actor);
        let mut blames = FxHashMap::<_, f64>::default();
        charges.iter().for_each(|charge| *blames.entry(culprit(charge)).or_default() += charge.ns);
        for (tid, blame) in &mut blames {
            let delay = self.0.entry(tid.unwrap_or(0)).or_default();
            let used = delay.min(*blame);
            (*delay, *blame) = (*delay - used, used / *blame);
        }
        let excused = |charge: &mut Charge| {
            let ns = Some(blames[&culprit(charge)] * charge.ns).filter(|ns| *ns > 0.0)?;
            charge.ns -= ns;
            let root = super::ledger::Root { culprit: None, ..charge.root.clone() };
            Some(Charge { ns, root, ..*charge })
        };
        charges.iter_mut().filter_map(excused).collect()
    }
}
