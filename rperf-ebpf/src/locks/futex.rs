//! User-space locks, seen where they enter the kernel to wait or to wake a waiter.
//!
//! These programs return 1, so that other users of the tracepoints still get their events.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::tracepoint;
use aya_ebpf::programs::TracePointContext;
use rperf_common::cpu::{Loss, Purpose};
use rperf_common::key::{home_slot, key_of};
use rperf_common::lock::*;

use super::maps::{ALIASES, KNOWN, LOCK_SETTINGS};
use super::probe::Probe;
use super::record::{self, Ended, Subject, outcome};
use super::{futex_sample, queue, waits};
use crate::atomic::Atomic;
use crate::budget::{self, Weight};
use crate::cpu::{SETTINGS, now};
use crate::opaque::hidden;
use crate::task::{self, Ids};
use crate::user_stack::SavedRegisters;
use crate::{scope, setting};

const EAGAIN: i64 = -11;
const EDEADLK: i64 = -35;
const ETIMEDOUT: i64 = -110;

/// A system call's argument, or its result. They follow the event's header and the call's number.
#[inline(always)]
fn field(context: &TracePointContext, index: usize) -> u64 {
    // SAFETY: the kernel refuses to attach a program that reads past the event's end.
    unsafe { context.as_ptr().cast::<u64>().add(2 + index).read_volatile() }
}

#[tracepoint]
pub fn rperf_futex_in(context: TracePointContext) -> u32 {
    let (address, operation, value) =
        (field(&context, 0), field(&context, 1) as u32, field(&context, 2) as u32);
    let word = FutexCall { address, kind: futex_kind(operation, value), value };
    // A watched thread's lock may be held by any of its siblings.
    let may_be_sibling = setting!(SETTINGS.scope) == rperf_common::settings::scope::THREADS
        && word.kind & kind::SHARED == 0
        && !is_futex_wait(operation);
    if !may_be_sibling && !scope::has_current() {
        return 1;
    }
    Probe::run(context.as_ptr(), Family::Futex, |probe| {
        use command::{UNLOCK_PI, WAIT_BITSET, WAKE, WAKE_BITSET};
        if let Some(left_over) = waits::find(wait_key(task::current())) {
            let is_refused = left_over.wait.origin.get() == origin::REFUSED;
            if is_refused && futex_command(operation) == WAIT_BITSET && value == 0 {
                return;
            }
            // The end of this thread's last wait was not seen, and this call's is not it.
            queue::leave(left_over.wait);
            left_over.free();
        }
        let word = FutexCall { kind: hidden(probe.cpu, word.kind.into()) as u32, ..word };
        if is_futex_wait(operation) {
            begin(probe, &word);
        } else if setting!(LOCK_SETTINGS.wakers) != 0
            && matches!(futex_command(operation), WAKE | WAKE_BITSET | UNLOCK_PI)
        {
            wake(probe, &word);
        }
    });
    1
}

#[inline(always)]
fn wait_key(task: u64) -> u64 {
    key_of(task, 0)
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

#[inline(always)]
fn introduce(probe: &Probe, word: &FutexCall, lock: u64, now: u64) {
    if budget::take(probe.cpu, Purpose::Introduction, 2 * allowance(), now)
        && futex_sample::send(probe, word, lock, role::INTRODUCTION, &Weight::exact(0, 0))
        && let Some(slot) = KNOWN.get(home_slot(lock, KNOWN_SLOTS)).filter(|_| lock != 0)
    {
        // One is enough, and more would fill the ring while user space reads symbols.
        slot.replace_if(0, lock);
    }
}

/// The key of a word's queue, and whether user space has yet to say who else maps the word.
#[inline(always)]
fn queue_of(word: &FutexCall, pid: u32) -> (u64, bool) {
    let own = queue_key(word.address, pid);
    if word.kind & kind::SHARED == 0 {
        return (own, false);
    }
    match ALIASES.get(home_slot(own, ALIAS_SLOTS)).filter(|alias| alias.own_key.get() == own) {
        Some(alias) => (alias.shared_key.get(), false),
        None => (queue_key(word.address, 0), true),
    }
}

#[inline(always)]
fn begin(probe: &Probe, word: &FutexCall) {
    let ids = task::current_ids();
    if !probe.is_watching() || open(probe, task::current(), ids, word).is_none() {
        return;
    }
    let lock = lock_id(word.address, word.kind, ids.pid);
    if known(lock) == 0 {
        introduce(probe, word, lock, now());
    }
}

#[inline(always)]
fn open(probe: &Probe, task: u64, ids: Ids, word: &FutexCall) -> Option<&'static Wait> {
    // A process outside rperf's pid namespace has no id to tell its addresses from another's.
    if ids.pid == 0 {
        return None;
    }
    let Some(slot) = waits::claim(wait_key(task)) else {
        probe.lose(Loss::WaitTableFull);
        return None;
    };
    let (wait, lock) = (slot.wait, lock_id(word.address, word.kind, ids.pid));
    wait.address.set(word.address);
    wait.kind.set(word.kind);
    wait.futex_value.set(word.value);
    wait.pid.set(ids.pid);
    wait.tid.set(ids.tid);
    wait.queue.set(0);
    wait.origin.set(origin::SEEN);
    wait.start_ns.set(now());
    let known = known(lock);
    let is_followed = setting!(LOCK_SETTINGS.wakers) != 0 && known & KNOWN_IDLE == 0;
    if is_followed && !queue::join(queue_of(word, ids.pid).0, lock, wait) && known != 0 {
        probe.lose(Loss::QueueTableFull);
    }
    Some(wait)
}

/// Opens a wait for a thread that was found asleep, unless its beginning was seen.
#[inline(always)]
pub fn adopt(probe: &Probe, task: u64, ids: Ids, word: &FutexCall) {
    if probe.is_watching()
        && waits::find(wait_key(task)).is_none()
        && let Some(wait) = open(probe, task, ids, word)
    {
        wait.origin.set(origin::FOUND);
    }
}

#[inline(always)]
fn wake(probe: &Probe, word: &FutexCall) {
    let (key, needs_alias) = queue_of(word, task::current_ids().pid);
    match queue::find(key).filter(|queue| !queue.lanes.iter().all(queue::is_empty)) {
        Some(queue) => queue.lanes.iter().for_each(|lane| blame_wake(probe, word, lane)),
        None if needs_alias => introduce(probe, word, 0, now()),
        None => {}
    }
}

#[inline(never)]
fn blame_wake(probe: &Probe, word: &FutexCall, lane: &Lane) {
    let lock = lane.lock.get();
    if queue::is_empty(lane) || known(lock) & KNOWN_IDLE != 0 {
        return;
    }
    let now = now();
    let sample = |blame| budget::sample(probe.cpu, Purpose::UserHolder, allowance(), now, blame);
    if let Some(weight) = queue::release(lane, now).and_then(sample) {
        futex_sample::send(probe, word, lock, role::HOLDER, &weight);
    }
}

#[tracepoint]
pub fn rperf_futex_out(context: TracePointContext) -> u32 {
    let result = field(&context, 0) as i64;
    // A thread that has left its cgroup still has to end its wait.
    if setting!(SETTINGS.scope) != rperf_common::settings::scope::CGROUPS && !scope::has_current() {
        return 1;
    }
    let Some(slot) = waits::find(wait_key(task::current())) else { return 1 };
    if result == EDEADLK {
        slot.wait.origin.set(origin::REFUSED);
        return 1;
    }
    Probe::run(context.as_ptr(), Family::Futex, |probe| {
        end(probe, slot.wait, result);
        slot.free();
    });
    1
}

#[inline(always)]
fn end(probe: &Probe, wait: &Wait, result: i64) {
    let now = now();
    queue::leave(wait);
    let word = FutexCall {
        address: wait.address.get(),
        kind: wait.kind.get(),
        value: wait.futex_value.get(),
    };
    let outcome = match result {
        0.. => outcome::WOKEN,
        EAGAIN => outcome::AT_ONCE,
        ETIMEDOUT => outcome::TIMED_OUT,
        _ => outcome::FAILED,
    };
    let ended = Ended::new(probe.cpu, wait, now, wait.queue.get() != 0, outcome);
    let subject = Subject::running(probe.cpu, word.address, word.kind, wait.pid.get());
    let is_counted =
        record::wait(probe, &subject, &ended, || (SavedRegisters::of_current().ip(), word.value));
    if !is_counted || known(subject.lock) & KNOWN_IDLE != 0 {
        return;
    }
    if let Some(weight) =
        budget::sample(probe.cpu, Purpose::UserWaiter, allowance(), now, Weight::exact(1, ended.ns))
    {
        futex_sample::send(probe, &word, subject.lock, role::WAITER, &weight);
    }
}
