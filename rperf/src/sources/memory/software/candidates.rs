//! Which words of which line the watchpoints should watch next.

use rustc_hash::FxHashMap;

use super::locator::Located;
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
/// An instruction may spread its time over so many lines that none gets warm. One in this many of
/// its samples on cold lines gives that line a turn.
const COLD_SAMPLES_FOR_A_TURN: u32 = 24;

pub struct Candidates {
    line_size: u32,
    lines: FxHashMap<LineId, Candidate>,
    /// By instruction.
    cold_samples: FxHashMap<u64, u32>,
    /// The latest cold line to be picked so. It gets the next turn, unless one had the last.
    picked: Option<LineId>,
    last_was_picked: bool,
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
    written: u32,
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
pub struct Selection {
    pub line: LineId,
    pub users: Vec<User>,
    /// Where other processes would find the line.
    pub shared: Option<SharedMemory>,
    /// Offsets in the line, the most wanted first.
    pub words: Vec<u64>,
    pub sees_reads: bool,
    /// How many turns the line has had before.
    pub turn: u32,
}

impl Candidates {
    pub fn new(line_size: u32) -> Self {
        let (lines, cold_samples, picked, last_was_picked, cooled_at) = Default::default();
        Self { line_size, lines, cold_samples, picked, last_was_picked, cooled_at }
    }

    pub fn note(&mut self, line: LineId, found: &Located, is_hit: bool) {
        let access = &found.access;
        if access.time > self.cooled_at + HALF_LIFE_NS || self.lines.len() >= MOST_CANDIDATES {
            self.cooled_at = access.time;
            self.lines.retain(|_, candidate| {
                candidate.heat /= 2.0;
                candidate.heat > 0.25
            });
            self.cold_samples.retain(|_, samples| {
                *samples -= 1;
                *samples > 0
            });
        }
        let offset = access.address % u64::from(self.line_size);
        let candidate = self.lines.entry(line).or_default();
        // A hit adds no heat, or a line that is watched would stay hot for that reason.
        if !is_hit {
            let weight = if access.evidence == Evidence::Clock { 1.0 } else { 0.5 };
            candidate.heat += if found.is_on_own_stack { weight / 32.0 } else { weight };
            if candidate.heat < LEAST_HEAT && !found.is_on_own_stack {
                let samples = self.cold_samples.entry(access.ip).or_default();
                *samples += 1;
                if *samples >= COLD_SAMPLES_FOR_A_TURN {
                    self.cold_samples.remove(&access.ip);
                    self.picked = Some(line);
                }
            }
        }
        candidate.written |= u32::from(access.writes) << (offset / WATCHED_BYTES);
        candidate.active |= 1 << (offset / WATCHED_BYTES);
        candidate.shared = found.data.offset_by(-(offset as i64)).shared;
        candidate.users.retain(|user| user.tid != access.tid);
        candidate.users.truncate(MOST_USERS - 1);
        let (pid, tid, time) = (access.pid, access.tid, access.time);
        candidate.users.insert(0, User { pid, tid, address: access.address - offset, time });
    }

    /// Lines take turns in proportion to the square root of their promise, so that the hottest
    /// cannot keep the others waiting.
    pub fn next(&mut self, bounces: impl Fn(LineId) -> u64) -> Option<Selection> {
        let hottest = self.lines.values().map(|candidate| candidate.heat).fold(0.0, f32::max);
        let least = LEAST_HEAT.max(hottest / WIDEST_RANGE);
        let is_suspect = |line| (1..2 * FEWEST_BOUNCES).contains(&bounces(line));
        let warm = self.lines.iter_mut().filter(|(_, candidate)| candidate.heat >= least);
        let credited = warm.map(|(line, candidate)| {
            let sharing = if candidate.users.len() > 1 { 2.0 } else { 1.0 };
            let suspicion = if is_suspect(*line) { 16.0 } else { 1.0 };
            candidate.credit += (candidate.heat * sharing * suspicion).sqrt();
            (*line, candidate.credit)
        });
        let warmest = credited.max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(line, _)| line);
        let picked = self.picked.take_if(|_| !self.last_was_picked || warmest.is_none());
        self.last_was_picked = picked.is_some();
        let line = picked.filter(|line| self.lines.contains_key(line)).or(warmest)?;
        let chosen = self.lines.get_mut(&line)?;
        let turn = chosen.turns;
        (chosen.credit, chosen.turns) = (0.0, turn.wrapping_add(1));
        // A thread's reads could otherwise always use up the hits before its rare write.
        let sees_reads = turn % 4 != 2;
        let explores = turn % 2 == 1 && !is_suspect(line) || turn % 8 == 7;
        let wanted = match (sees_reads, explores) {
            (false, _) => [chosen.written, chosen.active],
            (true, false) => [chosen.active; 2],
            (true, true) => [!chosen.active; 2],
        };
        Some(Selection {
            line,
            users: chosen.users.clone(),
            shared: chosen.shared,
            words: words(self.line_size, wanted, turn / if sees_reads { 2 } else { 4 }),
            sees_reads,
            turn,
        })
    }
}

/// The words of the first mask, then of the second, then the others. Each kind rotates.
fn words(line_size: u32, [first, second]: [u32; 2], rotation: u32) -> Vec<u64> {
    let kinds = [first, second & !first, !second & !first].map(|mask| {
        let all = 0..u64::from(line_size) / WATCHED_BYTES;
        let mut words: Vec<_> = all.filter(|word| mask >> word & 1 == 1).collect();
        let by = rotation as usize * WORDS_AT_ONCE % words.len().max(1);
        words.rotate_left(by);
        words
    });
    kinds.into_iter().flatten().take(WORDS_AT_ONCE).map(|word| word * WATCHED_BYTES).collect()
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
                    .flat_map(|turn| {
                        words(
                            line_size,
                            [if turn % 2 == 0 { active } else { !active }; 2],
                            turn / 2,
                        )
                    })
                    .collect();
                assert_eq!(visited.len() as u32, line_size / 8, "{active:#b}");
            }
        }
    }
}
