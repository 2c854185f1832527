//! Blame. A lock's queue knows how many threads wait and since when, so each release is charged
//! with all the waiting since the release before it. A long hold is thus blamed for everyone who
//! queued behind it, and a thread that passes the lock straight on is blamed for next to nothing.

use rperf_common::key::home_slot;
use rperf_common::lock::{Lane, QUEUE_SLOTS, Queue, Wait, kind};

use super::maps::{LOCK_SETTINGS, QUEUES};
use crate::atomic::Atomic;
use crate::budget::Weight;
use crate::setting;

const PROBES: u32 = 4;
const COUNT_BITS: u32 = 16;
const COUNT: u64 = (1 << COUNT_BITS) - 1;

#[inline(always)]
fn waiter_since(ns: u64) -> u64 {
    ns << COUNT_BITS | 1
}

#[inline(always)]
fn search(key: u64, is_it: impl Fn(&Queue) -> bool) -> Option<(u32, &'static Queue)> {
    let home = home_slot(key, QUEUE_SLOTS);
    (0..PROBES).find_map(|step| {
        let index = (home + step) % QUEUE_SLOTS;
        QUEUES.get(index).filter(|queue| is_it(queue)).map(|queue| (index, queue))
    })
}

/// A slot is taken over but never freed, so no key lies beyond one that was never used.
#[inline(always)]
fn locate(key: u64) -> Option<(u32, &'static Queue)> {
    search(key, |queue| [key, 0].contains(&queue.key.get()))
        .filter(|(_, queue)| queue.key.get() == key)
}

#[inline(always)]
pub fn find(key: u64) -> Option<&'static Queue> {
    locate(key).map(|(_, queue)| queue)
}

#[inline(always)]
fn lane_of<'a>(queue: &'a Queue, wait: &Wait) -> &'a Lane {
    if wait.kind.get() & kind::READ != 0 { &queue.lanes[0] } else { &queue.lanes[1] }
}

/// Adds a wait, whose start and kind are set, to the queue of `key`. False if there is no room.
#[inline(never)]
pub fn join(key: u64, lock: u64, wait: &Wait) -> bool {
    let take_over = |queue: &Queue| {
        let old = queue.key.get();
        let is_empty = (queue.lanes[0].waiting.get() | queue.lanes[1].waiting.get()) & COUNT == 0;
        is_empty && [old, key].contains(&queue.key.replace_if(old, key)) || old == key
    };
    let Some((index, queue)) = locate(key).or_else(|| search(key, take_over)) else {
        return false;
    };
    let lane = lane_of(queue, wait);
    lane.lock.set(lock);
    let before = lane.waiting.add(waiter_since(wait.start_ns.get()));
    if before & COUNT == 0 && before != 0 {
        // Left behind when a departure raced with a release.
        lane.waiting.add(before.wrapping_neg());
    }
    wait.queue.set(index + 1);
    true
}

/// Takes a wait out of its queue, and says whether a release was blamed for any of it.
#[inline(always)]
pub fn leave(wait: &Wait) -> bool {
    let Some(queue) = wait.queue.get().checked_sub(1).and_then(|index| QUEUES.get(index)) else {
        return false;
    };
    let (lane, start) = (lane_of(queue, wait), wait.start_ns.get());
    let released = lane.released_ns.get();
    lane.waiting.add(waiter_since(start.max(released)).wrapping_neg());
    released > start
}

/// Keeps for the next release what nobody has been blamed for, of a wait that is about to leave.
#[inline(never)]
pub fn keep_unblamed(wait: &Wait, now: u64) {
    if let Some(queue) = wait.queue.get().checked_sub(1).and_then(|index| QUEUES.get(index)) {
        let since = wait.start_ns.get().max(lane_of(queue, wait).released_ns.get());
        queue.unblamed_ns.set(now.saturating_sub(since));
    }
}

#[inline(always)]
pub fn is_empty(lane: &Lane) -> bool {
    lane.waiting.get() & COUNT == 0
}

/// The waiters, and their time, that a release at `now` is to blame for.
#[inline(always)]
pub fn release(lane: &Lane, now: u64) -> Option<Weight> {
    for _ in 0..3 {
        let before = lane.waiting.get();
        let waiters = before & COUNT;
        let after = waiter_since(now).wrapping_mul(waiters);
        let unblamed = after.wrapping_sub(before) as i64 >> COUNT_BITS;
        if waiters == 0 {
            break;
        }
        if lane.waiting.replace_if(before, after) == before {
            lane.released_ns.set(now);
            // A short hold is no cause of the long waits that `--min-wait` asks for.
            let least = setting!(LOCK_SETTINGS.min_wait_ns) / 2 * waiters;
            return (unblamed > least as i64).then(|| Weight::exact(waiters, unblamed as u64));
        }
    }
    None
}
