//! Which words of which line the watchpoints should visit next.

use rustc_hash::FxHashMap;

use super::locator::Found;
use super::watchpoint::WATCHED_BYTES;
use crate::process::SharedMemory;
use crate::sources::memory::access::{Evidence, LineId};
use crate::sources::memory::overlap::FEWEST_BOUNCES;

/// x86 has four debug registers, and so have most arm64 CPUs.
const WORDS_AT_ONCE: usize = 4;
const MOST_CANDIDATES: usize = 7 << 10;
const MOST_USERS: usize = 8;
const HALF_LIFE_NS: u64 = 250_000_000;
/// In recent samples.
const LEAST_HEAT: f32 = 2.0;
/// Lines that are this much colder than the hottest are not worth a turn.
const WIDEST_RANGE: f32 = 200.0;

pub struct Candidates {
    line_size: u32,
    lines: FxHashMap<LineId, Candidate>,
    cooled_at: u64,
}

#[derive(Default)]
struct Candidate {
    heat: f32,
    /// Grows at each turn that goes to another line.
    credit: f32,
    turns: u32,
    /// A bit for each word that was seen in use.
    active: u32,
    /// The latest first.
    users: Vec<User>,
    shared: Option<SharedMemory>,
}

/// A thread that was seen on a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub pid: u32,
    pub tid: u32,
    /// Of the line, in this process.
    pub address: u64,
    pub time: u64,
}

#[derive(Debug)]
pub struct Visit {
    pub users: Vec<User>,
    /// Where other processes would find the line.
    pub shared: Option<SharedMemory>,
    /// Offsets in the line, the most wanted first.
    pub words: Vec<u64>,
    pub sees_reads: bool,
    /// How many visits the line has had before.
    pub turn: u32,
}

impl Candidates {
    pub fn new(line_size: u32) -> Self {
        Self { line_size, lines: FxHashMap::default(), cooled_at: 0 }
    }

    pub fn note(&mut self, line: LineId, found: &Found, is_hit: bool) {
        let access = &found.access;
        if access.time > self.cooled_at + HALF_LIFE_NS || self.lines.len() >= MOST_CANDIDATES {
            self.cooled_at = access.time;
            self.lines.retain(|_, candidate| {
                candidate.heat /= 2.0;
                candidate.heat > 0.25
            });
        }
        let offset = access.address % u64::from(self.line_size);
        let candidate = self.lines.entry(line).or_default();
        // A hit adds no heat, or a line that is watched would stay hot for that reason.
        if !is_hit {
            let weight = if access.evidence == Evidence::Clock { 1.0 } else { 0.5 };
            candidate.heat += if found.is_on_own_stack { weight / 32.0 } else { weight };
        }
        candidate.active |= 1 << (offset / WATCHED_BYTES);
        candidate.shared = found.data.offset_by(-(offset as i64)).shared;
        candidate.users.retain(|user| user.tid != access.tid);
        candidate.users.truncate(MOST_USERS - 1);
        let (pid, tid, time) = (access.pid, access.tid, access.time);
        candidate.users.insert(0, User { pid, tid, address: access.address - offset, time });
    }

    /// Lines take turns in proportion to the square root of their promise, so that the hottest
    /// cannot keep the others waiting.
    pub fn next(&mut self, bounces: impl Fn(LineId) -> u64) -> Option<Visit> {
        let hottest = self.lines.values().map(|candidate| candidate.heat).fold(0.0, f32::max);
        let least = LEAST_HEAT.max(hottest / WIDEST_RANGE);
        let is_suspect = |line| (1..2 * FEWEST_BOUNCES).contains(&bounces(line));
        let warm = self.lines.iter_mut().filter(|(_, candidate)| candidate.heat >= least);
        let credited = warm.map(|(line, candidate)| {
            let sharing = if candidate.users.len() > 1 { 2.0 } else { 1.0 };
            let suspicion = if is_suspect(*line) { 16.0 } else { 1.0 };
            candidate.credit += (candidate.heat * sharing * suspicion).sqrt();
            (*line, candidate)
        });
        let (line, chosen) = credited.max_by(|(_, a), (_, b)| a.credit.total_cmp(&b.credit))?;
        let turn = chosen.turns;
        (chosen.credit, chosen.turns) = (0.0, turn.wrapping_add(1));
        let explores = turn.is_multiple_of(2) && !is_suspect(line) || turn.is_multiple_of(8);
        Some(Visit {
            users: chosen.users.clone(),
            shared: chosen.shared,
            words: words(self.line_size, chosen.active, turn, explores),
            // A thread's reads could otherwise always use up the hits before its rare write.
            sees_reads: turn % 5 != 4,
            turn,
        })
    }
}

/// Exploring puts the words that no one was seen to use first. Both kinds rotate with the turn.
fn words(line_size: u32, active: u32, turn: u32, explores: bool) -> Vec<u64> {
    let all = 0..u64::from(line_size) / WATCHED_BYTES;
    let (mut first, mut second): (Vec<_>, Vec<_>) =
        all.partition(|word| (active >> word & 1 == 0) == explores);
    for words in [&mut first, &mut second] {
        let by = turn as usize / 2 * WORDS_AT_ONCE % words.len().max(1);
        words.rotate_left(by);
    }
    // So as not to repeat the words that the turn before explored.
    second.reverse();
    first.into_iter().chain(second).take(WORDS_AT_ONCE).map(|word| word * WATCHED_BYTES).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_few_turns_cover_every_word_whichever_are_active() {
        for (line_size, turns) in [(64, 4), (128, 8), (256, 16)] {
            for active in 1..=u32::from(u8::MAX) {
                let visited: BTreeSet<_> = (0..turns)
                    .flat_map(|turn| words(line_size, active, turn, turn % 2 == 0))
                    .collect();
                assert_eq!(visited.len() as u32, line_size / 8, "{active:#b}");
            }
        }
    }
}
