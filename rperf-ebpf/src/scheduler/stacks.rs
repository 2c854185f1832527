//! Sends the stacks of a thread that falls asleep, or wakes another. A thread does so at a few
//! places again and again, so one sample serves all the waits with the same [`Place`].

use core::ffi::c_void;
use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_probe_read_user};
use rperf_common::clock::KERNEL_FRAMES;
use rperf_common::cpu::{Cpu, Loss, Purpose};
use rperf_common::key::{home_slot, key_of};
use rperf_common::scheduler::*;

use super::current::Current;
use super::files;
use super::maps::{self, SCHEDULER_SETTINGS, SENT_STACKS};
use super::sleep::AWAKE;
use crate::cpu::{self, SETTINGS};
use crate::memory::volatile;
use crate::task::Ids;
use crate::user_stack::{self, SavedRegisters};
use crate::{budget, setting, task};

/// Equal registers may hide other callers or another file, so a sample is renewed after half a
/// second. A slot keeps the number of that period in its low bits.
const RENEWAL_SHIFT: u32 = 29;
const PERIOD_BITS: u64 = 0xff;
/// The frames of a locking library's functions fit in this many words.
const WORDS_SEARCHED: usize = 24;

/// For [`Place::callers`]: two functions may call the same one with the same stack pointer. It is
/// exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_hash_callers(sp: u64) -> u32 {
    let [start, end] = Current::get().code();
    // Or the compiler would make a branch for each word, which the verifier would have to follow.
    let sign_bit = core::hint::black_box(63u32) & 63;
    let mut hash = 0u64;
    let mut words = MaybeUninit::<[u64; WORDS_SEARCHED]>::uninit();
    // SAFETY: the helper checks the address, and fills all of `words`, with zeros on failure.
    let words = unsafe {
        bpf_probe_read_user(words.as_mut_ptr().cast(), 8 * WORDS_SEARCHED as u32, sp as *const _);
        words.assume_init_ref()
    };
    // Read one by one, or all would be copied to the stack a second time.
    for word in words.iter().map(volatile) {
        let is_outside = (word.wrapping_sub(start) | end.wrapping_sub(word) | word) >> sign_bit;
        let mixed = volatile(&hash).wrapping_mul(31) ^ word & is_outside.wrapping_sub(1);
        // SAFETY: it is a live local.
        unsafe { (&raw mut hash).write_volatile(mixed) };
    }
    (hash ^ hash >> 32) as u32
}

/// For the running thread, which is falling asleep.
#[inline(always)]
pub fn note_callers(thread: &ThreadState) {
    // SAFETY: only the thread's own CPU writes its sleep, and the pointer is to a live one.
    unsafe {
        let place = &raw mut (*thread.sleep.as_ptr()).place;
        (*place).callers = rperf_hash_callers((*place).sp);
    }
}

#[inline(always)]
pub fn send_wakeup(cpu: &Cpu, ids: Ids, place: Place, now: u64) {
    let sleep = Sleep { place, subject: subject::WAKEUP, ..AWAKE };
    let purposes = [Purpose::NewWakeup, Purpose::KnownWakeup];
    send_if_new(cpu, ids, &sleep, now, purposes, |_| {});
}

#[inline(never)]
pub fn send_sleep(context: *mut c_void, cpu: &Cpu, thread: &ThreadState, now: u64) {
    let (sleep, ids) = (thread.sleep.get(), Ids { pid: thread.pid.get(), tid: thread.tid.get() });
    send_if_new(cpu, ids, &sleep, now, [Purpose::NewSleep, Purpose::KnownSleep], |sample| {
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
    ids: Ids,
    sleep: &Sleep,
    now: u64,
    [new, known]: [Purpose; 2],
    describe: impl Fn(&mut SleepSample),
) {
    let Place { ip, sp, callers, system_call } = sleep.place;
    let rest =
        u64::from(ids.pid) << 32 | u64::from(sleep.state ^ callers ^ (system_call as u32) << 16);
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
