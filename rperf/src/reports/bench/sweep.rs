//! The order in which a thread visits the words of a region.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A step of perf's random walk.
const WALK_WORDS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Forwards,
    /// Forwards and backwards by turns.
    Alternating,
    Random,
}

/// SplitMix64: seeded, so that each run does the same work.
pub struct Random(u64);

impl Random {
    pub const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(Self::STEP);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        ((u128::from(self.next()) * limit as u128) >> 64) as usize
    }
}

/// One loop over a region, in pieces between which a thread can stop.
pub struct Sweep {
    pub words: usize,
    pub piece_words: usize,
    /// This thread's rank among those that share the region, and their number. They start far
    /// apart, so that none rides on the cache lines that another has just fetched.
    pub rank: (usize, usize),
    pub backwards: bool,
}

impl Sweep {
    /// Each word once.
    pub fn in_order(self) -> impl Iterator<Item = Range<usize>> {
        let pieces = self.words.div_ceil(self.piece_words);
        let first = pieces * self.rank.0 / self.rank.1;
        (0..pieces).map(move |i| {
            let piece = (first + if self.backwards { pieces - 1 - i } else { i }) % pieces;
            piece * self.piece_words..self.words.min((piece + 1) * self.piece_words)
        })
    }
}

/// As many words as the region has, from random places that are multiples of `alignment`.
pub fn random_walk(
    words: usize,
    alignment: usize,
    random: &mut Random,
) -> impl Iterator<Item = Range<usize>> {
    (0..words).step_by(WALK_WORDS).map(move |done| {
        let length = WALK_WORDS.min(words - done);
        let start = random.below((words - length) / alignment + 1) * alignment;
        start..start + length
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_visits_each_word_once() {
        for (words, rank, backwards) in [(0, 0, false), (1, 2, true), (70, 1, true), (64, 2, false)]
        {
            let sweep = Sweep { words, piece_words: 8, rank: (rank, 3), backwards };
            let mut visited: Vec<_> = sweep.in_order().flatten().collect();
            visited.sort_unstable();
            assert_eq!(visited, (0..words).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_walk_does_all_the_work_that_it_is_credited_with() {
        for words in [1, 1023, 1024, 100_000] {
            let steps: Vec<_> = random_walk(words, 32, &mut Random::new(1)).collect();
            assert!(steps.iter().all(|step| step.end <= words && step.start % 32 == 0));
            assert_eq!(steps.iter().map(Range::len).sum::<usize>(), words);
        }
    }
}
