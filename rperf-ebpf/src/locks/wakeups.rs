//! When each thread was last signalled. That tells a holder, which was awake while others waited,
//! from an idle worker that only passes a wake-up on.

use rperf_common::key::{home_slot, key_of};
use rperf_common::lock::*;

use super::maps::{REQUEUES, WAKEUPS};
use crate::task;

#[inline(always)]
fn slot(task: u64) -> Option<&'static Wakeup> {
    WAKEUPS.get(home_slot(key_of(task, 0), WAKEUP_SLOTS))
}

#[inline(always)]
fn own() -> Option<&'static Wakeup> {
    let task = task::current();
    slot(task).filter(|slot| slot.task.get() == task)
}

/// Of the running thread; zero if it is not known.
#[inline(never)]
pub fn last() -> u64 {
    own().map_or(0, |wakeup| wakeup.time_ns.get())
}

#[inline(never)]
pub fn last_lock() -> u64 {
    own().map_or(0, |wakeup| wakeup.lock.get())
}

#[inline(never)]
pub fn note(time_ns: u64, lock: u64) {
    let task = task::current();
    if let Some(slot) = slot(task) {
        slot.task.set(task);
        slot.time_ns.set(time_ns);
        slot.lock.set(lock);
    }
}

/// After a broadcast, musl wakes one waiter, and each then moves the next one to the mutex. All
/// of them have been waiting for that mutex since the first was woken.
#[inline(never)]
pub fn requeue(from_queue: u64, to_address: u64, now: u64) {
    if let Some(slot) = REQUEUES.get(home_slot(from_queue, REQUEUE_SLOTS)) {
        slot.to_address.set(to_address);
        slot.time_ns.set(now);
        slot.signalled_ns.set(last());
        slot.from_queue.set(from_queue);
    }
}

/// If `wait` was moved to a mutex, makes it the wait for that mutex.
#[inline(never)]
pub fn follow_requeue(wait: &Wait) {
    let (queue, start) = (queue_key(wait.address.get(), wait.pid.get()), wait.start_ns.get());
    if let Some(slot) = REQUEUES.get(home_slot(queue, REQUEUE_SLOTS))
        && slot.from_queue.get() == queue
        && slot.time_ns.get() >= start
    {
        wait.address.set(slot.to_address.get());
        wait.kind.set(kind::FUTEX | kind::REQUEUED);
        wait.start_ns.set(start.max(slot.signalled_ns.get()));
        wait.queue.set(0);
        note(wait.start_ns.get(), 0);
    }
}
