//! Sends the stacks of a thread that falls asleep. A thread sleeps at a few places again and again,
//! so one sample serves all the waits with the same registers.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_get_stack;
use rperf_common::clock::KERNEL_FRAMES;
use rperf_common::cpu::{Cpu, Loss, Purpose};
use rperf_common::key::{home_slot, key_of};
use rperf_common::scheduler::*;

use super::files;
use super::maps::{INTERVALS, SCHEDULER_SETTINGS, SENT_SLEEPS};
use crate::cpu::{self, SETTINGS};
use crate::user_stack::{self, SavedRegisters};
use crate::{budget, setting, task};

/// Equal registers may hide other callers or another file, so a sample is renewed after half a
/// second. A slot keeps the number of that period in its low bits.
const RENEWAL_SHIFT: u32 = 29;
const PERIOD_BITS: u64 = 0xff;

#[inline(never)]
pub fn send_if_new(context: *mut c_void, cpu: &Cpu, sleep: &Sleep, now: u64) {
    let pid_and_state = u64::from(task::current_ids().pid) << 32 | u64::from(sleep.state);
    let key = key_of(key_of(sleep.ip, sleep.sp), key_of(sleep.argument, pid_and_state));
    let Some(slot) = SENT_SLEEPS.get(home_slot(key, SENT_SLOTS)) else { return };
    let stamp = key & !PERIOD_BITS | now >> RENEWAL_SHIFT & PERIOD_BITS;
    let difference = slot.get() ^ stamp;
    if difference == 0 {
        return;
    }
    let allowance = u64::from(setting!(SETTINGS.user_allowance));
    let is_allowed = match difference > PERIOD_BITS {
        true => budget::take(cpu, Purpose::NewSleep, allowance, now),
        false => budget::take(cpu, Purpose::KnownSleep, allowance / 4, now),
    };
    if !is_allowed {
        return;
    }
    if setting!(SCHEDULER_SETTINGS.copies_stacks) == 0 {
        let Some(mut entry) = INTERVALS.reserve::<SleepSample>(0) else {
            return cpu::lose(cpu, Loss::UserStackDropped);
        };
        // SAFETY: ring memory is mapped, and any bits are a valid sample.
        fill(unsafe { entry.assume_init_mut() }, context, sleep, now);
        entry.submit(user_stack::wakeup(&INTERVALS, false));
    } else {
        let Some(mut entry) = INTERVALS.reserve::<SleepSampleWithStack>(0) else {
            return cpu::lose(cpu, Loss::UserStackDropped);
        };
        // SAFETY: as above.
        let whole = unsafe { entry.assume_init_mut() };
        fill(&mut whole.sample, context, sleep, now);
        user_stack::copy(&mut whole.user);
        entry.submit(user_stack::wakeup(&INTERVALS, false));
    }
    slot.set(stamp);
}

#[inline(always)]
fn fill(sample: &mut SleepSample, context: *mut c_void, sleep: &Sleep, now: u64) {
    let ids = task::current_ids();
    (sample.time, sample.pid, sample.tid, sample.sleep) = (now, ids.pid, ids.tid, *sleep);
    sample.kernel_frames[0] = 0;
    if sleep.state & task_state::IN_KERNEL != 0 {
        let frames = sample.kernel_frames.as_mut_ptr().cast();
        // SAFETY: the helper writes that many bytes, and zeroes what it has no frames for.
        unsafe { bpf_get_stack(context, frames, 8 * KERNEL_FRAMES as u32, 0) };
    }
    files::describe(&mut sample.details, task::current(), SavedRegisters::of_current());
}
