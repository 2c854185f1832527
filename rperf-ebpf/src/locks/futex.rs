//! User-space locks, seen where they enter the kernel to wait or to wake a waiter.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::tracepoint;
use aya_ebpf::programs::TracePointContext;
use rperf_common::key::home_slot;
use rperf_common::lock::*;

use super::maps::{ALIASES, LOCK_SETTINGS};
use super::probe::Probe;
use super::tracepoint::{PASS_ON, field};
use super::user_wait::ETIMEDOUT;
use super::{postgres, queue, rechecks, user_wait, wait_event, wakeups};
use crate::cpu::{SETTINGS, now};
use crate::opaque::hidden;
use crate::{jvm, python, scope, setting, task};

const EDEADLK: i64 = -35;

#[tracepoint]
pub fn rperf_futex_in(context: TracePointContext) -> u32 {
    let operation = field(&context, 1) as u32;
    // A watched thread's lock may be held by any of its siblings.
    let may_be_sibling = setting!(SETTINGS.scope) == rperf_common::settings::scope::THREADS
        && futex_kind(operation, 0) & kind::SHARED == 0
        && !is_futex_wait(operation);
    if !may_be_sibling && !scope::has_current() {
        return PASS_ON;
    }
    let value = field(&context, 2) as u32;
    let mut word =
        FutexCall { address: field(&context, 0), kind: futex_kind(operation, value), value };
    let is_java = jvm::translate(&mut word, is_futex_wait(operation));
    if is_java && rechecks::resume(&word, is_futex_wait(operation)) {
        return PASS_ON;
    }
    Probe::run(context.as_ptr(), Family::Futex, |probe| {
        // Read again, since what a closure captures takes room on the BPF stack.
        let context = TracePointContext::new(probe.context);
        let (address, operation, value) =
            (field(&context, 0), field(&context, 1) as u32, field(&context, 2) as u32);
        use command::{REQUEUE, UNLOCK_PI, WAIT_BITSET, WAKE, WAKE_BITSET};
        if let Some(left_over) = user_wait::current() {
            let is_refused = left_over.wait.origin.get() == origin::REFUSED;
            if is_refused && futex_command(operation) == WAIT_BITSET && value == 0 {
                return;
            }
            // The end of this thread's last wait was not seen, and this call's is not it.
            user_wait::abandon(left_over);
        }
        let word = FutexCall { kind: hidden(probe.cpu, word.kind.into()) as u32, ..word };
        match futex_command(operation) {
            _ if is_futex_wait(operation) => begin(probe, &word),
            WAKE | WAKE_BITSET | UNLOCK_PI if setting!(LOCK_SETTINGS.wakers) != 0 => {
                wake(probe, &word);
            }
            REQUEUE if value == 0 => {
                let own = queue_key(address, task::current_ids().pid);
                wakeups::requeue(own, field(&context, 4), now());
            }
            _ => {}
        }
    });
    PASS_ON
}

/// The key of a word's queue, and whether user space has yet to say who else maps the word.
#[inline(always)]
pub fn queue_of(word: &FutexCall, pid: u32) -> (u64, bool) {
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
    let queue = hidden(probe.cpu, queue_of(word, ids.pid).0);
    // PostgreSQL's semaphores are shared between processes.
    let event = if word.kind & kind::SHARED != 0 { wait_event::current(ids.pid) } else { 0 };
    let call = postgres::lock_of(event).unwrap_or_else(|| python::lock_behind(ids.pid, word));
    let call = FutexCall {
        address: hidden(probe.cpu, call.address),
        kind: hidden(probe.cpu, call.kind.into()) as u32,
        value: word.value,
    };
    user_wait::begin(probe, ids, &call, queue);
}

#[inline(always)]
fn wake(probe: &Probe, word: &FutexCall) {
    let (key, needs_alias) = queue_of(word, task::current_ids().pid);
    match queue::find(key).filter(|queue| !queue.lanes.iter().all(queue::is_empty)) {
        Some(queue) => user_wait::wake(probe, word, queue),
        None if needs_alias => user_wait::introduce(probe, word, 0),
        None => {}
    }
}

#[tracepoint]
pub fn rperf_futex_out(context: TracePointContext) -> u32 {
    let result = field(&context, 0) as i64;
    // A thread that has left its cgroup still has to end its wait.
    if setting!(SETTINGS.scope) != rperf_common::settings::scope::CGROUPS && !scope::has_current() {
        return PASS_ON;
    }
    match user_wait::current() {
        Some(slot) if result == EDEADLK => slot.wait.origin.set(origin::REFUSED),
        Some(slot) if slot.wait.timed_out_ns.get() != 0 => {}
        Some(slot) if result == ETIMEDOUT && rechecks::is_expected(slot.wait) => {
            slot.wait.timed_out_ns.set(now());
        }
        Some(slot) => {
            Probe::run(context.as_ptr(), Family::Futex, |probe| user_wait::end(probe, slot, result))
        }
        None => {}
    }
    PASS_ON
}
