//! Sends the stacks of a thread that falls asleep, or wakes another. A thread does so at a few
//! places again and again, so one sample serves all the waits with the same [`Place`].

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_get_stack;
use rperf_common::clock::KERNEL_FRAMES;
use rperf_common::cpu::{Cpu, Loss, Purpose};
use rperf_common::key::{home_slot, key_of};
use rperf_common::scheduler::*;

use super::files;
use super::maps::{self, SCHEDULER_SETTINGS, SENT_STACKS};
use super::sleep::AWAKE;
use crate::cpu::{self, SETTINGS};
use crate::memory::{pointer, read};
use crate::user_stack::{self, SavedRegisters, read_user};
use crate::{budget, setting, task};

/// Equal registers may hide other callers or another file, so a sample is renewed after half a
/// second. A slot keeps the number of that period in its low bits.
const RENEWAL_SHIFT: u32 = 29;
const PERIOD_BITS: u64 = 0xff;
/// The frames of a locking library's functions fit in this many words, and are searched in parts.
const WORDS_SEARCHED: u64 = 24;
const WORDS_AT_ONCE: usize = 8;

/// For [`Place::callers`]: two functions may call the same one with the same stack pointer. It is
/// exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_hash_callers(sp: u64) -> u32 {
    let mm = pointer(task::current(), setting!(SCHEDULER_SETTINGS.layout.task_mm));
    let [start, end]: [u64; 2] = read(mm, setting!(SCHEDULER_SETTINGS.layout.mm_start_code));
    let mut hash = 0u64;
    for first in (0..WORDS_SEARCHED).step_by(WORDS_AT_ONCE) {
        for word in read_user::<WORDS_AT_ONCE>(sp.wrapping_add(8 * first)) {
            // Without a branch, which the verifier would follow for each word.
            let is_outside = (word.wrapping_sub(start) | end.wrapping_sub(word) | word) >> 63;
            hash = hash.wrapping_mul(31) ^ word & core::hint::black_box(is_outside).wrapping_sub(1);
        }
    }
    (hash ^ hash >> 32) as u32
}

#[inline(always)]
pub fn send_wakeup(cpu: &Cpu, place: Place, now: u64) {
    let sleep = Sleep { place, subject: subject::WAKEUP, ..AWAKE };
    send_if_new(cpu, &sleep, now, [Purpose::NewWakeup, Purpose::KnownWakeup], |_| {});
}

#[inline(never)]
pub fn send_sleep(context: *mut c_void, cpu: &Cpu, thread: &ThreadState, now: u64) {
    let sleep = thread.sleep.get();
    send_if_new(cpu, &sleep, now, [Purpose::NewSleep, Purpose::KnownSleep], |sample| {
        if sleep.state & task_state::IN_KERNEL != 0 {
            let frames = sample.kernel_frames.as_mut_ptr().cast();
            // SAFETY: the helper writes that many bytes, and zeroes what it has no frames for.
            unsafe { bpf_get_stack(context, frames, 8 * KERNEL_FRAMES as u32, 0) };
        }
        let (task, number) = (task::current(), sleep.argument as u32);
        let dentry = match sleep.subject {
            subject::TRIED_LOCK => thread.tried.get().dentry,
            _ => files::dentry_at(task, number),
        };
        files::describe(&mut sample.details, task, SavedRegisters::of_current(), number, dentry);
    });
}

#[inline(always)]
fn send_if_new(
    cpu: &Cpu,
    sleep: &Sleep,
    now: u64,
    [new, known]: [Purpose; 2],
    describe: impl Fn(&mut SleepSample),
) {
    let (ids, Place { ip, sp, callers, .. }) = (task::current_ids(), sleep.place);
    let rest = u64::from(ids.pid) << 32 | u64::from(sleep.state ^ callers);
    let key = key_of(key_of(ip, sp), key_of(sleep.argument, rest));
    let Some(slot) = SENT_STACKS.get(home_slot(key, SENT_SLOTS)) else { return };
    let stamp = key & !PERIOD_BITS | now >> RENEWAL_SHIFT & PERIOD_BITS;
    let difference = slot.get() ^ stamp;
    if difference == 0 {
        return;
    }
    let allowance = u64::from(setting!(SETTINGS.user_allowance));
    let is_allowed = match difference > PERIOD_BITS {
        true => budget::take(cpu, new, allowance, now),
        false => budget::take(cpu, known, allowance / 4, now),
    };
    if !is_allowed {
        return;
    }
    let fill = |sample: &mut SleepSample| {
        (sample.time, sample.pid, sample.tid, sample.sleep) = (now, ids.pid, ids.tid, *sleep);
        sample.kernel_frames[0] = 0;
        describe(sample);
    };
    if setting!(SCHEDULER_SETTINGS.copies_stacks) == 0 {
        let Some((sample, entry)) = maps::stacks(cpu).reserve::<SleepSample>() else {
            return cpu::lose(cpu, Loss::UserStackDropped);
        };
        fill(sample);
        entry.submit();
    } else {
        let Some((whole, entry)) = maps::stacks(cpu).reserve::<SleepSampleWithStack>() else {
            return cpu::lose(cpu, Loss::UserStackDropped);
        };
        fill(&mut whole.sample);
        user_stack::copy(&mut whole.user);
        entry.submit();
    }
    slot.set(stamp);
}
