//! Whether threads take turns, as under Python's GIL, instead of running at the same time.
//!
//! Such threads hand a line on only when the turn passes, which costs nothing beside the switch
//! itself. A thread that is sampled at two ticks in a row most likely ran between them. If its
//! siblings are independent of it, they are sampled in those intervals as often as at any other
//! time. If they take turns with it, they hardly ever are.

use crate::cache::Cache;

const MOST_KNOWN: usize = 1 << 14;
/// Threads take turns if they had company in less than this share of the intervals that chance gives.
const SHARE_OF_CHANCE: f64 = 0.25;
/// With fewer intervals expected by chance, there is no telling.
const FEWEST_EXPECTED: f64 = 20.0;

#[derive(Default)]
pub struct Turns {
    period_ns: u64,
    threads: Cache<u32, Thread, MOST_KNOWN>,
    processes: Cache<u32, Process, MOST_KNOWN>,
}

#[derive(Default)]
struct Thread {
    last: u64,
    samples: u64,
    /// Between samples at two ticks in a row, and those of them in which a sibling was sampled.
    intervals: u64,
    in_company: u64,
}

#[derive(Default)]
struct Process {
    first: u64,
    last: u64,
    last_tid: u32,
    /// The last sample of any other thread than that.
    last_of_others: u64,
    samples: u64,
}

impl Turns {
    pub fn new(period_ns: u64) -> Self {
        Self { period_ns, ..Self::default() }
    }

    /// Takes each sample of the clock, in order of time.
    pub fn add(&mut self, pid: u32, tid: u32, time: u64) {
        let process =
            self.processes.get_or_insert_mut(pid, || Process { first: time, ..Process::default() });
        if std::mem::replace(&mut process.last_tid, tid) != tid {
            process.last_of_others = process.last;
        }
        (process.last, process.samples) = (time, process.samples + 1);
        let thread = self.threads.get_or_insert_mut(tid, Thread::default);
        if thread.samples > 0 && time.saturating_sub(thread.last) < self.period_ns * 3 / 2 {
            thread.intervals += 1;
            thread.in_company += u64::from(process.last_of_others >= thread.last);
        }
        (thread.last, thread.samples) = (time, thread.samples + 1);
    }

    /// Whether these threads of a process are known to take turns with the rest of it.
    pub fn are_taken_by(&self, pid: u32, tids: impl IntoIterator<Item = u32>) -> bool {
        let Some(process) = self.processes.peek(&pid) else { return false };
        let ticks = process.last.saturating_sub(process.first) as f64 / self.period_ns as f64;
        let (mut expected, mut seen) = (0.0, 0.0);
        for thread in tids.into_iter().filter_map(|tid| self.threads.peek(&tid)) {
            let chance = process.samples.saturating_sub(thread.samples) as f64 / ticks;
            expected += thread.intervals as f64 * chance.min(1.0);
            seen += thread.in_company as f64;
        }
        expected >= FEWEST_EXPECTED && seen < SHARE_OF_CHANCE * expected
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PERIOD: u64 = 1000;

    /// Each thread has a CPU, whose clock is `phase` behind the one before.
    fn take_turns(threads: u32, phase: u64, mut runs: impl FnMut(u32, u64) -> bool) -> bool {
        let ticks = |tid| (1..=1000).map(move |tick| (tick * PERIOD + u64::from(tid) * phase, tid));
        let mut ticks = Vec::from_iter((0..threads).flat_map(ticks));
        ticks.sort_unstable();
        let mut turns = Turns::new(PERIOD);
        for (time, tid) in ticks.into_iter().filter(|(time, tid)| runs(*tid, *time)) {
            turns.add(1, tid + 1, time);
        }
        turns.are_taken_by(1, 1..=threads)
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(32))]

        #[test]
        fn turns_are_told_from_independent_threads(
            threads in 2..9u32,
            phase in 1..PERIOD,
            turn in 2 * PERIOD..8 * PERIOD,
            busy_percent in 1..=100u64,
        ) {
            let has_turn = |tid, time| time / turn % u64::from(threads) == u64::from(tid);
            prop_assert!(take_turns(threads, phase, has_turn));
            let by_chance = |tid, time: u64| {
                let hash = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, (tid, time / turn));
                rperf_common::key::key_of(hash, hash >> 32) % 100 < busy_percent
            };
            prop_assert!(!take_turns(threads, phase, by_chance));
            let beside_a_rare_writer = |tid, time: u64| tid == 0 || time / PERIOD % 300 == 7;
            prop_assert!(!take_turns(2, phase, beside_a_rare_writer));
        }
    }
}
