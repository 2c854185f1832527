//! How long one run of an instruction takes, where its loop counts its rounds in a register.

use rperf_common::clock::RegisterSample;
use rustc_hash::FxHashMap;

use crate::decode::induction::{Induction, Progress};

const MOST_LOOPS: usize = 7 << 10;
const FEWEST_INTERVALS: u32 = 20;
/// A short loop starts again between samples, and then seems to go back in half of them.
const INTERVALS_FOR_A_RESTART: u32 = 10;

/// By thread and loop.
#[derive(Default)]
pub struct Rounds(FxHashMap<(u32, u64), Loop>);

struct Loop {
    last: Progress,
    rounds: u64,
    /// Between two samples: those whose rounds were counted, and those in which it started again.
    intervals: u32,
    restarts: u32,
    /// The samples of those intervals that fell on each access.
    samples: FxHashMap<u64, u32>,
}

impl Rounds {
    /// `blamed` is the access that the sample's time went to.
    pub fn add(&mut self, sample: &RegisterSample, induction: &Induction, blamed: Option<u64>) {
        let (key, last) = ((sample.tid, induction.header), induction.progress(&sample.registers));
        let Some(known) = self.0.get_mut(&key) else {
            if self.0.len() < MOST_LOOPS {
                let samples = FxHashMap::default();
                self.0.insert(key, Loop { last, rounds: 0, intervals: 0, restarts: 0, samples });
            }
            return;
        };
        let Some(rounds) = induction.rounds(std::mem::replace(&mut known.last, last), last) else {
            known.restarts += 1;
            return;
        };
        known.rounds += rounds;
        known.intervals += 1;
        if let Some(ip) = blamed.filter(|ip| induction.accesses.contains(ip)) {
            *known.samples.entry(ip).or_default() += 1;
        }
    }

    /// By thread and instruction.
    pub fn access_ns(&self, period_ns: f64) -> FxHashMap<(u32, u64), f64> {
        let counted = self.0.iter().filter(|(_, it)| {
            it.intervals
                >= FEWEST_INTERVALS.max(it.restarts.saturating_mul(INTERVALS_FOR_A_RESTART))
        });
        let each = counted.flat_map(|((tid, _), it)| {
            let ns = |samples: u32| f64::from(samples) * period_ns / it.rounds as f64;
            it.samples.iter().map(move |(ip, samples)| ((*tid, *ip), ns(*samples)))
        });
        each.collect()
    }
}
