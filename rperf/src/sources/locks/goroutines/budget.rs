//! How often a process may hit the uprobes. A hit costs it one or two microseconds, which no
//! program can skip, so the only way to cost less is to take the uprobes out for a while.

/// The time that pays for one hit.
const NS_PER_HIT: u64 = 200_000;
const BURST_NS: u64 = 4000 * NS_PER_HIT;

/// A token bucket, kept as the time at which it will be full again.
#[derive(Default)]
pub struct Budget {
    full_at_ns: u64,
}

impl Budget {
    pub fn is_full(&self, now_ns: u64) -> bool {
        self.full_at_ns <= now_ns
    }

    /// False if the hit was one too many. It is paid for all the same.
    pub fn spend(&mut self, now_ns: u64) -> bool {
        self.full_at_ns = self.full_at_ns.max(now_ns) + NS_PER_HIT;
        self.full_at_ns <= now_ns + BURST_NS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_lasts_and_a_storm_is_paid_off() {
        let mut budget = Budget::default();
        assert!((0..100_000).all(|hit| budget.spend(hit * NS_PER_HIT)));
        let later = 200_000 * NS_PER_HIT;
        assert_eq!((0..9000).filter(|_| budget.spend(later)).count(), 4000);
        assert!(!budget.is_full(later + 8999 * NS_PER_HIT));
        assert!(budget.is_full(later + 9000 * NS_PER_HIT));
    }
}
