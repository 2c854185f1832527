//! Where a thread falls asleep, and what its system call waits on.

use rperf_common::cpu::Cpu;
use rperf_common::scheduler::*;

use super::current::Current;
use super::maps::SCHEDULER_SETTINGS;
use super::tried_lock;
use crate::locks::awaited;
use crate::memory::read;
use crate::setting;
use crate::user_stack::{SavedRegisters, read_user};

const JOBCTL_TRAP_FREEZE_BIT: u32 = 23;

// SAFETY: it is plain integers.
pub const AWAKE: Sleep = unsafe { core::mem::zeroed() };

/// Of a thread that is not running, and so as far as it can be told without its memory.
#[inline(always)]
pub fn of_task(task: u64, saved: SavedRegisters, state: u32) -> Sleep {
    let place =
        Place { ip: saved.ip(), sp: saved.sp(), callers: 0, system_call: saved.system_call() };
    let jobs = read(task, setting!(SCHEDULER_SETTINGS.layout.task_jobctl));
    if state & task_state::ASLEEP == 0 {
        AWAKE
    } else {
        at(place, saved.argument::<0>(), state, jobs)
    }
}

#[inline(always)]
fn at(place: Place, first_argument: u64, state: u32, job_control: u32) -> Sleep {
    // Before Linux 6.1, the freezer's sleep is a plain interruptible one.
    let may_be_frozen = (state / task_state::FREEZABLE) | (state & task_state::INTERRUPTIBLE);
    let is_frozen = job_control >> JOBCTL_TRAP_FREEZE_BIT & may_be_frozen & 1;
    let state = (state | (is_frozen * task_state::FROZEN)) & task_state::ASLEEP;
    // In a page fault the register holds anything, and would make every sleep a new one.
    let argument = first_argument & !(i64::from(place.system_call) >> 63) as u64;
    Sleep { place, argument, state, ..AWAKE }
}

/// Of the running thread. It says what that waits on where the call's first argument does not.
#[inline(always)]
pub fn of_current(cpu: &Cpu, thread: &ThreadState, state: u32, now: u64) -> Sleep {
    let current = Current::get();
    let (place, [first, second]) = current.entry();
    let (mut sleep, call) = (at(place, first, state, current.job_control()), place.system_call);
    let is_poll = call == setting!(SCHEDULER_SETTINGS.poll_calls[0])
        || call == setting!(SCHEDULER_SETTINGS.poll_calls[1]);
    if let Some(lock) = awaited::lock_of(cpu, thread.pid.get(), call) {
        (sleep.argument, sleep.lock_kind, sleep.lock_class) = (lock.address, lock.kind, lock.value);
    } else if tried_lock::is_backing_off(thread, call, now) {
        let tried = thread.tried.get();
        sleep.argument = u64::from(tried.request) << 32 | u64::from(tried.descriptor);
        sleep.subject = subject::TRIED_LOCK;
    } else if is_poll && second as u32 == 1 {
        // Without `revents`, which is the last poll's result.
        sleep.argument = read_user::<1>(sleep.argument)[0] << 16 >> 16;
        sleep.subject = subject::POLLED_FILE;
    }
    sleep
}
