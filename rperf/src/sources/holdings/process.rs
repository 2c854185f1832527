//! The locks of one process that the probe reads, and what it has read.

use std::collections::VecDeque;
use std::ops::Range;

use rperf_common::holdings::{Reading, WATCHED_WORDS, Watchlist};
use rustc_hash::FxHashMap;

use super::layout::{Layout, State};
use crate::kernel;
use crate::process::Data;
use crate::runtimes::native::waits::Use;

/// After this many readings, a lock that was nearly never held makes room for one that waits.
const FAIR_TRIAL: u32 = 200;
const NEARLY_NEVER: u32 = 400;
/// Words that may be no locks get no more than this many of the slots.
const MOST_UNCONFIRMED: usize = WATCHED_WORDS / 2;
/// A word that grows past this is a counter. Go's mutex counts its waiters in eights.
const LARGEST_STATE: i32 = 255;
const MOST_KNOWN: usize = 1024;

/// A lock, and all that was read of it in this period.
#[derive(Clone)]
pub struct Watched {
    pub pid: u32,
    /// The word that its waiters name.
    pub data: Data,
    pub used_as: Use,
    pub layout: Layout,
    /// The address that is read.
    pub address: u64,
    /// False for a word that only changes as a lock's does.
    pub is_confirmed: bool,
    /// When it was read. The last has no end while it still is.
    pub periods: Vec<Range<u64>>,
    /// The samples at which it was not `Free`.
    pub ticks: Vec<Tick>,
}

#[derive(Clone, Copy)]
pub struct Tick {
    pub time: u64,
    pub tid: u32,
    /// It is `HeldBy` only the sampled thread, and `Held` by any other.
    pub state: State,
}

#[derive(Clone, Copy)]
struct Slot {
    lock: usize,
    readings: u32,
    held: u32,
}

#[derive(Default)]
pub struct Locks {
    pub all: Vec<Watched>,
    /// By the address that waiters name.
    indexes: FxHashMap<u64, usize>,
    slots: [Option<Slot>; WATCHED_WORDS],
    waiting: VecDeque<usize>,
}

impl Locks {
    pub fn add(&mut self, lock: Watched) {
        match self.indexes.get(&lock.data.address).copied() {
            // A guess gives way to what is known.
            Some(index) if lock.is_confirmed && !self.all[index].is_confirmed => {
                self.retire(index);
                self.all[index].periods.clear();
            }
            Some(index) => {
                let is_read = self.slots.iter().flatten().any(|slot| slot.lock == index);
                // One that is waited for again and again is the likeliest to be full.
                if !is_read && lock.is_confirmed {
                    self.waiting.retain(|other| *other != index);
                    self.waiting.push_front(index);
                }
                return;
            }
            None if self.all.len() >= MOST_KNOWN => return,
            None => {}
        }
        self.indexes.insert(lock.data.address, self.all.len());
        match lock.is_confirmed {
            true => self.waiting.push_front(self.all.len()),
            false => self.waiting.push_back(self.all.len()),
        }
        self.all.push(lock);
    }

    /// `own_tid` is the sampled thread's id in its own pid namespace.
    pub fn take_in(&mut self, reading: &Reading, (time, tid): (u64, u32), own_tid: u32) {
        for (window, place) in reading.locks.iter().zip(&mut self.slots) {
            let Some(slot) = place else { continue };
            let lock = &mut self.all[slot.lock];
            // The slot may have had another lock when it was read.
            if window.address != lock.address {
                continue;
            }
            let state = match lock.layout.state(&window.words) {
                State::HeldBy(owner) if owner != own_tid => State::Held,
                state => state,
            };
            slot.readings += 1;
            if state == State::Invalid
                || !lock.is_confirmed && window.words[0] as u32 as i32 > LARGEST_STATE
            {
                lock.stop(time);
                *place = None;
            } else if state != State::Free {
                slot.held += 1;
                lock.ticks.push(Tick { time, tid, state });
            }
        }
    }

    /// Gives the slots that are free or wasted to the locks that wait for one, and tells the probe.
    pub fn assign(&mut self, list: &Watchlist) {
        let now = kernel::now();
        for index in 0..WATCHED_WORDS {
            let is_wasted = |it: Slot| {
                it.readings >= FAIR_TRIAL && it.held < it.readings.div_ceil(NEARLY_NEVER)
            };
            if !self.waiting.is_empty() && self.slots[index].is_none_or(is_wasted) {
                let in_slots = self.slots.iter().flatten().map(|slot| &self.all[slot.lock]);
                let has_room =
                    in_slots.filter(|lock| !lock.is_confirmed).count() < MOST_UNCONFIRMED;
                let next =
                    self.waiting.iter().position(|it| has_room || self.all[*it].is_confirmed);
                if let Some(lock) = next.and_then(|next| self.waiting.remove(next)) {
                    let old = self.slots[index].replace(Slot { lock, readings: 0, held: 0 });
                    old.into_iter().for_each(|old| self.all[old.lock].stop(now));
                    self.all[lock].periods.push(now..u64::MAX);
                }
            }
            list.words[index].set(self.slots[index].map_or(0, |slot| self.all[slot.lock].address));
        }
    }

    fn retire(&mut self, index: usize) {
        self.waiting.retain(|lock| *lock != index);
        self.slots.iter_mut().for_each(|slot| _ = slot.take_if(|slot| slot.lock == index));
    }

    /// How many locks have never had a slot. With one free, they have only just been noticed.
    pub fn unread(&self) -> usize {
        let is_full = self.slots.iter().all(Option::is_some);
        let waiting = self.waiting.iter().filter(|_| is_full).map(|index| &self.all[*index]);
        waiting.filter(|lock| lock.is_confirmed && lock.periods.is_empty()).count()
    }

    /// What was read since the start or the last call.
    pub fn take(&mut self) -> Vec<Watched> {
        let taken = |lock: &mut Watched| {
            let ticks = std::mem::take(&mut lock.ticks);
            let taken = Watched { ticks, ..lock.clone() };
            lock.periods.retain(|period| period.end == u64::MAX);
            taken
        };
        self.all.iter_mut().filter(|lock| !lock.periods.is_empty()).map(taken).collect()
    }
}

impl Watched {
    fn stop(&mut self, time: u64) {
        self.periods.last_mut().into_iter().for_each(|period| period.end = time);
    }
}
