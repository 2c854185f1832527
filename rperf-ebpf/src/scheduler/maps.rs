//! The scheduler probes' settings, and their state for each of the target's threads.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};
use rperf_common::cpu::{Cpu, Loss};
use rperf_common::key::{home_slot, key_of};
use rperf_common::scheduler::*;
use rperf_common::shared::Shared;

use crate::atomic::Atomic;
use crate::cpu;
use crate::opaque::{hidden, is_zero};

// SAFETY: `SchedulerSettings` is plain integers.
#[unsafe(no_mangle)]
pub static SCHEDULER_SETTINGS: SchedulerSettings = unsafe { core::mem::zeroed() };

// Being mappable also aligns an array to cache lines.
#[map]
static THREAD_KEYS: Array<Bucket> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static THREADS: Array<ThreadState> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static SENT_SLEEPS: Array<Shared<u64>> = Array::with_max_entries(1, 0);
#[map]
pub static INTERVALS: RingBuf = RingBuf::with_byte_size(1, 0);

#[inline(always)]
fn bucket_of(task: u64) -> u32 {
    home_slot(key_of(task, 0), BUCKETS)
}

/// The state of the task at this address. It has no branch for each slot, which the verifier
/// would have to follow.
#[inline(never)]
pub fn find(task: u64) -> Option<&'static ThreadState> {
    let bucket = bucket_of(task);
    let keys = THREAD_KEYS.get(bucket)?.0.iter().zip(1..);
    let position: u64 = keys.map(|(key, position)| is_zero(key.get() ^ task) * position).sum();
    THREADS.get(bucket * BUCKET_SLOTS as u32 + (position as u32).checked_sub(1)?)
}

/// Makes a state for a task that has none. The caller sets all of it.
#[inline(never)]
pub fn claim(cpu: &Cpu, task: u64) -> Option<&'static ThreadState> {
    let bucket = bucket_of(task);
    let takes = |key: &Shared<u64>| key.get() == 0 && [0, task].contains(&key.replace_if(0, task));
    let Some(slot) = THREAD_KEYS.get(bucket)?.0.iter().position(takes) else {
        cpu::lose(cpu, Loss::ThreadTableFull);
        return None;
    };
    THREADS.get(bucket * BUCKET_SLOTS as u32 + hidden(cpu, slot as u64) as u32)
}

#[inline(never)]
pub fn free(task: u64) {
    let Some(bucket) = THREAD_KEYS.get(bucket_of(task)) else { return };
    for key in &bucket.0 {
        key.replace_if(task, 0);
    }
}

/// Forgets the last wake-up, by the one field that says whether there was any.
#[inline(always)]
pub fn clear_wakeup(thread: &ThreadState) {
    // SAFETY: `time` is the first field, and an aligned integer.
    unsafe { thread.wakeup.as_ptr().cast::<u64>().write_volatile(0) }
}

#[inline(always)]
pub fn woken_at(thread: &ThreadState) -> u64 {
    // SAFETY: as in `clear_wakeup`.
    unsafe { thread.wakeup.as_ptr().cast::<u64>().read_volatile() }
}
