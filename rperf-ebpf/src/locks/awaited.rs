//! The lock that a thread falls asleep for, where only its runtime knows that. The scheduler's
//! probe asks as the thread leaves its CPU, since the answer is gone once it wakes.

use rperf_common::cpu::Cpu;
use rperf_common::lock::{FutexCall, futex_kind, kind};

use super::maps::LOCK_SETTINGS;
use super::{postgres, wait_event};
use crate::user_stack::SavedRegisters;
use crate::{jvm, python, setting};

/// `pid` is the running thread's process, and `system_call` the call that it sleeps in.
#[inline(always)]
pub fn lock_of(cpu: &Cpu, pid: u32, system_call: i32) -> Option<FutexCall> {
    if cpu.scheduler.reads_wait_events.get() != 0
        && let Some(lock) = postgres::lock_of(wait_event::current(pid))
    {
        return Some(lock);
    }
    // The setting is zero where locks are not watched.
    if system_call == 0 || system_call as u32 != setting!(LOCK_SETTINGS.futex_call) {
        return None;
    }
    let mut call = FutexCall { address: 0, kind: 0, value: 0 };
    behind_futex(pid, &mut call);
    (call.kind & (kind::JAVA | kind::OF_RUNTIME) != 0).then_some(call)
}

#[inline(never)]
fn behind_futex(pid: u32, call: &mut FutexCall) {
    let saved = SavedRegisters::of_current();
    let (operation, value) = (saved.argument::<1>() as u32, saved.argument::<2>() as u32);
    *call = FutexCall { address: saved.argument::<0>(), kind: futex_kind(operation, value), value };
    match jvm::layout_of(pid) {
        Some(layout) => _ = jvm::is_parking(call) && jvm::replace_by_lock(layout, call),
        // The value counts a semaphore's posts, and would make each sleep a new one.
        None => *call = FutexCall { value: 0, ..python::lock_behind(pid, call) },
    }
}
