//! Where a thread falls asleep, and what its system call waits on.

use rperf_common::scheduler::*;

use super::maps::SCHEDULER_SETTINGS;
use super::tried_lock;
use crate::locks::awaited;
use crate::memory::read;
use crate::user_stack::{SavedRegisters, read_user};
use crate::{cpu, setting};

const JOBCTL_TRAP_FREEZE_BIT: u32 = 23;

// SAFETY: it is plain integers.
pub const AWAKE: Sleep = unsafe { core::mem::zeroed() };

#[inline(always)]
pub fn place_of(saved: SavedRegisters) -> Place {
    Place { ip: saved.ip(), sp: saved.sp(), callers: 0, system_call: saved.system_call() }
}

/// As far as it can be told without the thread's memory.
#[inline(always)]
pub fn of_task(task: u64, saved: SavedRegisters, state: u32) -> Sleep {
    let state = with_freezer(task, state) & task_state::ASLEEP;
    if state == 0 {
        return AWAKE;
    }
    let place = place_of(saved);
    // In a page fault the register holds anything, and would make every sleep a new one.
    let argument = saved.argument::<0>() & !(i64::from(place.system_call) >> 63) as u64;
    Sleep { place, argument, state, ..AWAKE }
}

#[inline(always)]
fn with_freezer(task: u64, state: u32) -> u32 {
    if state & task_state::FREEZABLE == 0 {
        return state;
    }
    let jobs: u32 = read(task, setting!(SCHEDULER_SETTINGS.layout.task_jobctl));
    state | ((jobs >> JOBCTL_TRAP_FREEZE_BIT & 1) * task_state::FROZEN)
}

/// Finds what the running thread waits on, where its call's first argument does not tell.
#[inline(always)]
pub fn find_subject(sleep: &mut Sleep, thread: &ThreadState, now: u64) {
    let call = sleep.place.system_call;
    let is_poll = call == setting!(SCHEDULER_SETTINGS.poll_calls[0])
        || call == setting!(SCHEDULER_SETTINGS.poll_calls[1]);
    let lock = cpu::of(cpu::id()).and_then(|cpu| awaited::lock_of(cpu, thread.pid.get(), call));
    if let Some(lock) = lock {
        (sleep.argument, sleep.lock_kind, sleep.lock_class) = (lock.address, lock.kind, lock.value);
    } else if tried_lock::is_backing_off(thread, call, now) {
        let tried = thread.tried.get();
        sleep.argument = u64::from(tried.request) << 32 | u64::from(tried.descriptor);
        sleep.subject = subject::TRIED_LOCK;
    } else if is_poll && SavedRegisters::of_current().argument::<1>() as u32 == 1 {
        // Without `revents`, which is the last poll's result.
        sleep.argument = read_user::<1>(sleep.argument)[0] << 16 >> 16;
        sleep.subject = subject::POLLED_FILE;
    }
}
