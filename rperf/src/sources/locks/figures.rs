//! The numbers of a lock, and how they add up.

use serde::{Deserialize, Serialize};

use super::histogram::Histogram;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    pub acquired: Option<u64>,
    /// The waits that ended, however they did.
    pub contended: u64,
    pub wait_ns: Times,
    /// Of `contended`: ended without the lock, by a signal or an error.
    pub failed: Option<u64>,
    /// Of `contended`: futex waits that reached their time limit.
    pub timed_out: u64,
    /// Of `contended`: futex waits that never slept, because the lock had changed meanwhile.
    pub returned_at_once: Option<u64>,
    /// Waits that had not ended. They are in neither `contended` nor `wait_ns`.
    pub open: Open,
    /// The part of the total wait that was spent spinning, and what the CPU did meanwhile.
    pub spin_ns: Option<u64>,
    pub spin_cycles: Option<u64>,
    pub spin_instructions: Option<u64>,
    pub hold_ns: Option<Holds>,
    /// The figures themselves come from samples, as for a runtime that parks threads.
    pub estimated: bool,
    pub histogram: Histogram,
}

/// All zero for a lock that never waited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times {
    pub total: u64,
    pub avg: u64,
    pub min: u64,
    pub max: u64,
    pub p50: u64,
    pub p99: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Open {
    pub count: u64,
    pub wait_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holds {
    pub count: u64,
    pub total: u64,
    pub max: u64,
}

impl Figures {
    /// Counts `count` waits of `ns` each. Call [`Figures::settle`] after the last.
    pub fn add_waits(&mut self, ns: u64, count: u64) {
        let times = Times { total: ns.saturating_mul(count), min: ns, max: ns, ..Times::default() };
        self.add_times(count, times);
        self.histogram.add_waits(ns, count);
    }

    fn add_times(&mut self, count: u64, times: Times) {
        if count > 0 {
            self.wait_ns.min =
                if self.contended == 0 { times.min } else { self.wait_ns.min.min(times.min) };
            self.wait_ns.max = self.wait_ns.max.max(times.max);
            self.wait_ns.total = self.wait_ns.total.saturating_add(times.total);
            self.contended = self.contended.saturating_add(count);
        }
    }

    /// Call [`Figures::settle`] after the last. A sum is known only if all of its terms are.
    pub fn add(&mut self, other: &Self) {
        if *self == Self::default() {
            return self.clone_from(other);
        }
        let sum = |ours: &mut u64, theirs: u64| *ours = ours.saturating_add(theirs);
        let known = |ours: &mut Option<u64>, theirs: Option<u64>| {
            *ours = ours.zip(theirs).map(|(ours, theirs)| ours.saturating_add(theirs));
        };
        self.add_times(other.contended, other.wait_ns);
        self.histogram.merge(&other.histogram);
        known(&mut self.failed, other.failed);
        sum(&mut self.timed_out, other.timed_out);
        known(&mut self.returned_at_once, other.returned_at_once);
        sum(&mut self.open.count, other.open.count);
        sum(&mut self.open.wait_ns, other.open.wait_ns);
        known(&mut self.acquired, other.acquired);
        known(&mut self.spin_ns, other.spin_ns);
        known(&mut self.spin_cycles, other.spin_cycles);
        known(&mut self.spin_instructions, other.spin_instructions);
        self.hold_ns = self.hold_ns.zip(other.hold_ns).map(|(ours, theirs)| Holds {
            count: ours.count.saturating_add(theirs.count),
            total: ours.total.saturating_add(theirs.total),
            max: ours.max.max(theirs.max),
        });
        self.estimated |= other.estimated;
    }

    /// Works out the mean and the percentiles.
    pub fn settle(&mut self) {
        let Times { total, min, max, .. } = self.wait_ns;
        let percentile =
            |percent| self.histogram.percentile(percent).map_or(0, |ns| ns.max(min).min(max));
        let avg = total.checked_div(self.contended).unwrap_or(0);
        self.wait_ns = Times { total, avg, min, max, p50: percentile(50), p99: percentile(99) };
    }

    /// All the time that threads lost, whether or not their waits have ended.
    pub fn lost_time_ns(&self) -> u64 {
        self.wait_ns.total.saturating_add(self.open.wait_ns)
    }
}
