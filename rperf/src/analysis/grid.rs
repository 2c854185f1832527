//! The instants at which the state of every thread is known.

use std::ops::Range;

/// Each thread that runs or waits is visited at each instant, so this bounds the analysis's time.
const MOST_VISITS: u64 = 1 << 20;
const FEWEST_INSTANTS: u64 = 256;

#[derive(Clone, Copy)]
pub struct Grid {
    shift: u32,
    /// The first instant, in steps.
    first: u64,
    pub length: usize,
}

impl Grid {
    /// `thread_ns` is the length of all the intervals that will be visited.
    pub fn new(window: &Range<u64>, finest_shift: u32, thread_ns: u64) -> Self {
        let mut shift = finest_shift;
        while thread_ns >> shift > MOST_VISITS
            && (window.end - window.start) >> shift > 2 * FEWEST_INSTANTS
        {
            shift += 1;
        }
        let first = (window.start >> shift) + 1;
        Self { shift, first, length: ((window.end >> shift) + 1 - first) as usize }
    }

    pub fn step_ns(self) -> u64 {
        1 << self.shift
    }

    pub fn time(self, instant: usize) -> u64 {
        (self.first + instant as u64) << self.shift
    }

    /// The instants in `(start, end]`.
    pub fn within(self, start: u64, end: u64) -> Range<usize> {
        let after = |time: u64| {
            (((time >> self.shift) + 1).saturating_sub(self.first) as usize).min(self.length)
        };
        after(start)..after(end)
    }

    pub fn nearest(self, time: u64) -> usize {
        let steps = ((time + self.step_ns() / 2) >> self.shift).saturating_sub(self.first);
        (steps as usize).min(self.length.saturating_sub(1))
    }
}
