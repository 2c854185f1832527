//! Proof, without a PMU, that a line moved between cores.
//!
//! Time spent on an instruction proves nothing: an uncontended atomic is slow too. A line bounces
//! when one thread uses it, a thread on another CPU uses it, and the first uses it again, all
//! within a short window and with a write among them. A handover from one thread to the next
//! lacks the third step, so it does not count.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use super::access::Bytes;
use super::write_rate::WriteRate;

/// Fewer writes than this are a start-up or a shutdown, not contention.
pub const FEWEST_BOUNCES: u64 = 3;
/// Enough to reach back to a thread's last access when hundreds of CPUs use one line.
const MOST_RECENT: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub time: u64,
    pub tid: u32,
    pub cpu: u32,
    pub bytes: Bytes,
    pub writes: bool,
}

/// One line's recent accesses, and the clashes among all that it has had.
#[derive(Debug, Default)]
pub struct History {
    /// Each with whether it has been counted in `bounces`.
    recent: VecDeque<(Touch, bool)>,
    /// The writes that took part in a clash.
    pub bounces: u64,
    /// Pairs of bytes, the lower first, and how often they clashed.
    pub clashes: BTreeMap<[Bytes; 2], u64>,
    /// For each thread, the times of its first and its last clash.
    pub clash_times: BTreeMap<u32, RangeInclusive<u64>>,
    /// How many turns of the watchpoints the line has had.
    pub times_watched: u32,
    /// By thread, and by the offset of the word.
    pub write_rates: BTreeMap<(u32, u8), WriteRate>,
    first_time: Option<u64>,
}

impl History {
    /// `touch` must be no older than those before it.
    pub fn add(&mut self, touch: Touch, window: u64) {
        self.first_time.get_or_insert(touch.time);
        while self.recent.front().is_some_and(|(old, _)| {
            touch.time.saturating_sub(old.time) > window || self.recent.len() >= MOST_RECENT
        }) {
            self.recent.pop_front();
        }
        // Most lines are touched once, so the first allocation is the smallest.
        if self.recent.capacity() == 0 {
            self.recent.reserve_exact(1);
        }
        let last = self.recent.len();
        self.recent.push_back((touch, false));
        let is_own = |(old, _): &(Touch, bool)| old.tid == touch.tid && old.time < touch.time;
        let Some(first) = self.recent.iter().rposition(is_own) else { return };
        // A flag that is set now and then is how threads talk; only a stream of writes to the
        // bytes that another thread uses is worth a report.
        let is_busy = self.recent.iter().filter(|(old, _)| old.writes).nth(1).is_some();
        for between in first + 1..last {
            for own in [first, last] {
                self.clash(own, between, is_busy);
            }
        }
    }

    /// From the first access that was seen to the last.
    pub fn active_ns(&self) -> u64 {
        let times = self.recent.back().zip(self.first_time);
        times.map_or(0, |((last, _), first)| last.time.saturating_sub(first))
    }

    fn clash(&mut self, own: usize, between: usize, is_busy: bool) {
        let (a, b) = (self.recent[own].0, self.recent[between].0);
        let is_apart = a.tid != b.tid && a.cpu != b.cpu;
        if !is_apart || !(a.writes || b.writes) || (a.bytes.overlaps(b.bytes) && !is_busy) {
            return;
        }
        *self.clashes.entry([a.bytes.min(b.bytes), a.bytes.max(b.bytes)]).or_default() += 1;
        for index in [own, between] {
            let (touch, counted) = &mut self.recent[index];
            let times = self.clash_times.entry(touch.tid).or_insert(touch.time..=touch.time);
            *times = *times.start()..=touch.time.max(*times.end());
            if touch.writes && !std::mem::replace(counted, true) {
                self.bounces += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is (time, thread, CPU, offset, writes).
    fn bounces(steps: impl IntoIterator<Item = (u64, u32, u32, u8, bool)>) -> u64 {
        let mut history = History::default();
        for (time, tid, cpu, offset, writes) in steps {
            history.add(Touch { time, tid, cpu, bytes: Bytes { offset, size: 8 }, writes }, 10);
        }
        history.bounces
    }

    fn in_turns(turn: u64) -> impl Iterator<Item = (u64, u32, u32, u8, bool)> {
        (0..100).map(move |time| {
            let side = (time / turn % 2) as u32;
            (time, side, side, side as u8 * 8, true)
        })
    }

    #[test]
    fn interleaved_writers_bounce_and_long_turns_do_not() {
        assert_eq!(bounces(in_turns(1)), 100);
        assert_eq!(bounces(in_turns(11)), 0);
    }

    #[test]
    fn it_takes_two_threads_two_cpus_and_a_write() {
        assert_eq!(bounces(in_turns(1).map(|(t, _, cpu, at, w)| (t, 7, cpu, at, w))), 0);
        assert_eq!(bounces(in_turns(1).map(|(t, tid, _, at, w)| (t, tid, 0, at, w))), 0);
        assert_eq!(bounces(in_turns(1).map(|(t, tid, cpu, at, _)| (t, tid, cpu, at, false))), 0);
    }

    #[test]
    fn a_lone_write_counts_once_beside_a_reader_and_not_as_its_flag() {
        let with_write_at = |offset| {
            bounces((0..9).map(|time| match time {
                4 => (time, 9, 9, offset, true),
                _ => (time, time as u32 % 2, time as u32 % 2, 0, false),
            }))
        };
        assert_eq!((with_write_at(8), with_write_at(0)), (1, 0));
    }
}
