//! The beginning, the wake-up and the end of a wait of user space's, whatever it sleeps in.
//! A thread has at most one.

use rperf_common::cpu::{Loss, Purpose};
use rperf_common::key::{home_slot, key_of};
use rperf_common::lock::*;

use super::futex_sample::{self, Event};
use super::maps::{KNOWN, LOCK_SETTINGS};
use super::probe::Probe;
use super::record::{self, Ended, Subject, outcome};
use super::waits::{self, Slot};
use super::{queue, wakeups};
use crate::atomic::Atomic;
use crate::budget::{self, Weight};
use crate::cpu::{SETTINGS, now};
use crate::opaque::hidden;
use crate::setting;
use crate::task::{self, Ids};
use crate::user_stack::SavedRegisters;

const EAGAIN: i64 = -11;
pub const ETIMEDOUT: i64 = -110;

#[inline(always)]
pub fn of(task: u64) -> Option<Slot> {
    waits::find(key_of(task, 0))
}

#[inline(always)]
pub fn current() -> Option<Slot> {
    of(task::current())
}

/// Forgets a wait whose end was not seen.
#[inline(always)]
pub fn abandon(slot: Slot) {
    queue::leave(slot.wait);
    slot.free();
}

#[inline(never)]
pub fn drop_current() {
    current().into_iter().for_each(abandon);
}

/// Zero for a futex that user space has not classified yet.
#[inline(always)]
fn known(lock: u64) -> u64 {
    KNOWN
        .get(home_slot(lock, KNOWN_SLOTS))
        .map(|id| id.get())
        .filter(|id| id & !KNOWN_IDLE == lock)
        .unwrap_or(0)
}

#[inline(always)]
fn allowance() -> u64 {
    setting!(SETTINGS.user_allowance).into()
}

/// Idle waits are long, and would leave a shared budget no room for those of locks.
#[inline(always)]
fn budget_for(known: u64, [of_locks, of_others]: [Purpose; 2]) -> (Purpose, u64) {
    if known & KNOWN_IDLE == 0 { (of_locks, allowance()) } else { (of_others, allowance() / 2) }
}

/// Sends a stack that carries no time, for user space to learn from.
#[inline(always)]
pub fn introduce(probe: &Probe, call: &FutexCall, lock: u64) {
    let event = Event { lock, awake_ns: 0, role: role::INTRODUCTION };
    if budget::take(probe.cpu, Purpose::Introduction, 2 * allowance(), now())
        && futex_sample::send(probe, call, &event, &Weight::exact(0, 0))
        && let Some(slot) = KNOWN.get(home_slot(lock, KNOWN_SLOTS)).filter(|_| lock != 0)
    {
        // One is enough, and more would fill the ring while user space reads symbols.
        slot.replace_if(0, lock);
    }
}

/// `queue` is the key under which the thread's waker will look for it.
#[inline(always)]
pub fn begin(probe: &Probe, ids: Ids, call: &FutexCall, queue: u64) {
    if !probe.is_watching() || open(probe, task::current(), ids, call, queue).is_none() {
        return;
    }
    let lock = lock_id(call.address, call.kind, ids.pid);
    if known(lock) == 0 {
        introduce(probe, call, lock);
    }
}

/// Opens a wait for a thread that was found asleep.
#[inline(always)]
pub fn adopt(probe: &Probe, task: u64, ids: Ids, call: &FutexCall, queue: u64) {
    if probe.is_watching()
        && let Some(wait) = open(probe, task, ids, call, queue)
    {
        wait.origin.set(origin::FOUND);
    }
}

#[inline(always)]
fn open(probe: &Probe, task: u64, ids: Ids, call: &FutexCall, queue: u64) -> Option<&'static Wait> {
    // A process outside rperf's pid namespace has no id to tell its addresses from another's.
    if ids.pid == 0 {
        return None;
    }
    let Some(slot) = waits::claim(key_of(task, 0)) else {
        probe.lose(Loss::WaitTableFull);
        return None;
    };
    let (wait, lock) = (slot.wait, lock_id(call.address, call.kind, ids.pid));
    wait.address.set(call.address);
    wait.kind.set(call.kind);
    wait.futex_value.set(call.value);
    wait.pid.set(ids.pid);
    wait.tid.set(ids.tid);
    wait.queue.set(0);
    wait.origin.set(origin::SEEN);
    wait.timed_out_ns.set(0);
    wait.start_ns.set(now());
    if setting!(LOCK_SETTINGS.wakers) != 0 && !queue::join(queue, lock, wait) && known(lock) == lock
    {
        probe.lose(Loss::QueueTableFull);
    }
    Some(wait)
}

/// Blames the running thread for the waiting in `queue`.
#[inline(always)]
pub fn wake(probe: &Probe, call: &FutexCall, queue: &Queue) {
    let unblamed_ns = queue.unblamed_ns.get();
    if unblamed_ns != 0 {
        queue.unblamed_ns.set(0);
    }
    let [readers, others] = &queue.lanes;
    blame(probe, call, readers, hidden(probe.cpu, 0));
    blame(probe, call, others, hidden(probe.cpu, unblamed_ns));
}

#[inline(never)]
fn blame(probe: &Probe, call: &FutexCall, lane: &Lane, unblamed_ns: u64) {
    if queue::is_empty(lane) && unblamed_ns == 0 {
        return;
    }
    let (lock, now) = (lane.lock.get(), now());
    let (waits, ns) = queue::release(lane, now).map_or((1, 0), |it| (it.waits, it.ns));
    let caused = Weight::exact(hidden(probe.cpu, waits), hidden(probe.cpu, ns + unblamed_ns));
    let (purpose, allowance) = budget_for(known(lock), [Purpose::UserHolder, Purpose::IdleWaker]);
    if caused.ns > 0
        && let Some(weight) = budget::sample(probe.cpu, purpose, allowance, now, caused)
    {
        let event = Event { lock, awake_ns: now.wrapping_sub(wakeups::last()), role: role::HOLDER };
        futex_sample::send(probe, call, &event, &weight);
    }
}

/// `result` is that of the system call.
#[inline(always)]
pub fn end(probe: &Probe, slot: Slot, result: i64) {
    count(probe, slot.wait, result);
    slot.free();
}

#[inline(always)]
fn count(probe: &Probe, wait: &Wait, result: i64) {
    let now = now();
    queue::leave(wait);
    wakeups::follow_requeue(wait);
    let call = FutexCall {
        address: wait.address.get(),
        kind: wait.kind.get(),
        value: wait.futex_value.get(),
    };
    let waited_ns = hidden(probe.cpu, now.saturating_sub(wait.start_ns.get()));
    if tally(probe, wait, &call, now, result) {
        sample(probe, &call, lock_id(call.address, call.kind, wait.pid.get()), waited_ns, now);
    }
}

/// A function of its own, to keep its locals off the BPF stack while a sample is taken.
#[inline(never)]
fn tally(probe: &Probe, wait: &Wait, call: &FutexCall, now: u64, result: i64) -> bool {
    let outcome = match result {
        0.. => outcome::WOKEN,
        EAGAIN => outcome::AT_ONCE,
        ETIMEDOUT => outcome::TIMED_OUT,
        _ => outcome::FAILED,
    };
    let ended = Ended::new(probe.cpu, wait, now, wait.queue.get() != 0, outcome);
    let subject = Subject::running(probe.cpu, call.address, call.kind, wait.pid.get());
    let first_caller = || (SavedRegisters::of_current().ip(), call.value);
    record::wait::<false>(probe, &subject, &ended, first_caller)
}

#[inline(never)]
fn sample(probe: &Probe, call: &FutexCall, lock: u64, waited_ns: u64, now: u64) {
    let (known, mut awake_ns) = (known(lock), u64::MAX);
    if known != lock && call.value & HAS_WAITERS | call.kind & kind::REQUEUED == 0 {
        awake_ns = (now - waited_ns).wrapping_sub(wakeups::last());
        wakeups::note(now, lock);
    }
    let event = Event { lock, awake_ns: hidden(probe.cpu, awake_ns), role: role::WAITER };
    let (purpose, allowance) = budget_for(known, [Purpose::UserWaiter, Purpose::IdleWaiter]);
    let whole = Weight::exact(1, waited_ns);
    if let Some(weight) = budget::sample(probe.cpu, purpose, allowance, now, whole) {
        futex_sample::send(probe, call, &event, &weight);
    }
}
