//! How often a thread writes a word, from the times of a watchpoint's hits.
//!
//! A hit takes far longer than an access, so only slow writers can be timed. That is enough: a
//! line that is seldom written cannot cost much, however hot it is.

/// A hit may take this many times as long as one that was timed.
const HIT_MARGIN: f64 = 1.3;
/// A watchpoint that was not used up counts as armed for at least this long.
const SHORTEST_WATCH_NS: u64 = 100_000;
const ENOUGH_TRIALS: u32 = 5;

/// One hit of a watchpoint.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub time: u64,
    /// How many hits its thread had had before, on any word.
    pub ordinal: u32,
}

/// Sums the trials in which the thread wrote. Leaving out those in which it was idle can only make
/// the rate too high.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WriteRate {
    trials: u32,
    too_fast: u32,
    sum_per_ns: f64,
}

impl WriteRate {
    /// Adds a trial whose watchpoint ran out of hits, each of which took `hit_ns`.
    pub fn add_used_up(&mut self, hits: &[Hit], hit_ns: f64) {
        let [first, .., last] = hits else { return };
        let in_hits = f64::from(last.ordinal - first.ordinal) * hit_ns;
        let running = last.time.saturating_sub(first.time) as f64 - HIT_MARGIN * in_hits;
        self.trials += 1;
        if running < (HIT_MARGIN - 1.0) * in_hits {
            self.too_fast += 1;
        } else {
            self.sum_per_ns += (hits.len() - 1) as f64 / running;
        }
    }

    /// Adds a trial that saw every write for `watched_ns`.
    pub fn add_complete(&mut self, writes: usize, watched_ns: u64) {
        self.trials += 1;
        self.sum_per_ns += writes as f64 / watched_ns.max(SHORTEST_WATCH_NS) as f64;
    }

    /// The share of the time in which the writes came too fast to be timed. Without a trial, all.
    pub fn untimed_share(&self) -> f64 {
        if self.trials == 0 { 1.0 } else { f64::from(self.too_fast) / f64::from(self.trials) }
    }

    pub fn is_settled(&self) -> bool {
        self.trials >= ENOUGH_TRIALS
    }

    /// The writes that were timed, in a nanosecond.
    pub fn per_ns(&self) -> f64 {
        self.sum_per_ns / f64::from(self.trials.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(gap_ns: u64, hits_between: u32) -> WriteRate {
        let hit = |n: u32| Hit {
            time: u64::from(n) * (gap_ns + u64::from(1 + hits_between) * 10_000),
            ordinal: n * (1 + hits_between),
        };
        let mut rate = WriteRate::default();
        rate.add_used_up(&[hit(0), hit(1), hit(2)], 10_000.0);
        rate
    }

    #[test]
    fn a_slow_writer_is_timed_and_the_time_of_hits_is_not_taken_for_slowness() {
        let slow = rate(1_000_000, 0);
        assert!(slow.untimed_share() == 0.0 && (slow.per_ns() * 1e9 - 1000.0).abs() < 10.0);
        for unknown in [rate(50, 0), rate(50, 3), WriteRate::default()] {
            assert_eq!(unknown.untimed_share(), 1.0);
        }
    }
}
