//! The windows of time in which the scheduler's probes send every run and wait.
//!
//! A program may switch threads a million times a second. Then only the intervals that touch a
//! window are sent. Each level covers half the time of the one below, by narrower or by fewer
//! windows, and lies within it. So what was recorded at one level can be thinned to any higher one.
//!
//! ```text
//! ticks    |       |       |       |       |
//! level 0  #################################
//! level 1  ##    ####    ####    ####    ###
//! level 2  #      ##      ##      ##      ##
//! level 3  #              ##              ##
//! ```
//!
//! Windows are centred on ticks of the CPU clock, so each holds a sample of every busy CPU.

/// Ticks are at the multiples of two to this power: 2.1 ms apart, and in step with no timer.
pub const TICK_SHIFT: u32 = 21;
/// The narrowest window is 131 microseconds wide, which is several times the length of a tick.
const MOST_NARROWINGS: u32 = 4;
/// Its windows are ten hours apart.
pub const HIGHEST_LEVEL: u32 = 28;

#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// They are centred on the multiples of two to this power.
    pub period_shift: u32,
    pub half_width_ns: u64,
}

impl Windows {
    #[inline(always)]
    pub fn at_level(level: u32) -> Self {
        let level = level.min(HIGHEST_LEVEL);
        let narrowings = level.min(level / 2 + 1).min(MOST_NARROWINGS);
        Self {
            period_shift: TICK_SHIFT + level - narrowings,
            half_width_ns: 1 << (TICK_SHIFT - 1 - narrowings),
        }
    }

    #[inline(always)]
    pub fn period_ns(self) -> u64 {
        1 << self.period_shift
    }

    /// Whether a window has any of the times from `start` to `end`.
    #[inline(always)]
    pub fn touch(self, start: u64, end: u64) -> bool {
        start.wrapping_sub(self.half_width_ns) >> self.period_shift
            != end.wrapping_add(self.half_width_ns) >> self.period_shift
    }
}

/// The levels that a CPU adds by itself while so many sixteenths of its ring are full. A storm
/// then thins itself before user space has noticed it.
#[inline(always)]
pub fn extra_levels(fill: u32) -> u32 {
    2 * fill.min(16).saturating_sub(7)
}
