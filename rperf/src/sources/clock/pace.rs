//! How often the clock copies stacks. That follows the CPUs on which the target runs, so a small
//! program is sampled as closely on a large machine as on a small one.

use rperf_common::clock::tick_at;
use rperf_common::windows::TICK_SHIFT;

/// Beyond this, every other sample of a period is dropped and the clock copies half as many stacks.
pub const MOST_SAMPLES: usize = 32_768;
/// Eight busy CPUs at every tick. Unwinding them takes a tenth of a core.
const STACKS_A_SECOND: f64 = 4096.0;
/// So many more may come at once.
const BURST: f64 = 2048.0;

/// A token bucket.
pub struct Pace {
    tokens: f64,
    counted_to: u64,
}

impl Pace {
    pub fn new(now: u64) -> Self {
        Self { tokens: BURST, counted_to: now }
    }

    /// How many times to halve the rate, given the stacks that have come since the last call.
    pub fn halvings(&mut self, now: u64, stacks: usize) -> u32 {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.counted_to, now));
        let earned = STACKS_A_SECOND * elapsed as f64 / 1e9;
        self.tokens = (self.tokens + earned - stacks as f64).min(BURST);
        if self.tokens >= 0.0 {
            return 0;
        }
        self.tokens = BURST / 2.0;
        // All CPUs tick at once, so a shorter time says nothing of the rate.
        let allowed = earned.max(STACKS_A_SECOND / 50.0);
        ((stacks as f64 / allowed).log2().ceil() as u32).max(1)
    }
}

/// Whether the tick at `time` is left after halving the ticks so many times. The probe chooses the
/// ticks that copy a stack in the same way.
pub fn is_kept(time: u64, halvings: u32) -> bool {
    tick_at(time, 1 << TICK_SHIFT).trailing_zeros() >= halvings
}
