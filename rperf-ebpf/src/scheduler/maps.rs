//! The scheduler probes' settings and rings, and their state for each of the target's threads.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};
use rperf_common::cpu::{Cpu, Loss};
use rperf_common::cpu_ring::{Block, RingId};
use rperf_common::scheduler::*;
use rperf_common::shared::Shared;
use rperf_common::windows::{Windows, extra_levels};

use crate::atomic::Atomic;
use crate::cpu;
use crate::cpu_ring::CpuRing;
use crate::opaque::hidden;
use crate::task::{self, Ids};

// SAFETY: `SchedulerSettings` is plain integers.
#[unsafe(no_mangle)]
pub static SCHEDULER_SETTINGS: SchedulerSettings = unsafe { core::mem::zeroed() };

// Being mappable also aligns an array to cache lines.
#[map]
static THREAD_KEYS: Array<IdBucket> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static THREADS: Array<ThreadState> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static SENT_STACKS: Array<Shared<u64>> = Array::with_max_entries(1, 0);
#[map]
static INTERVALS: Array<Block> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static INTERVALS_BELL: RingBuf = RingBuf::with_byte_size(1, 0);
#[map]
static SCHEDULER_STACKS: Array<Block> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static SCHEDULER_STACKS_BELL: RingBuf = RingBuf::with_byte_size(1, 0);

/// An index past the end of `THREADS`.
pub const NO_SLOT: u32 = u32::MAX;
/// One run of a program in 64 is timed, by these bits of the time at which it began.
const UNTIMED_BITS: u64 = 0x3f << 6;

#[inline(always)]
pub fn intervals(cpu: &Cpu) -> CpuRing<'_> {
    CpuRing::new(cpu, RingId::Intervals, &INTERVALS, &INTERVALS_BELL)
}

#[inline(always)]
pub fn stacks(cpu: &Cpu) -> CpuRing<'_> {
    CpuRing::new(cpu, RingId::SchedulerStacks, &SCHEDULER_STACKS, &SCHEDULER_STACKS_BELL)
}

/// Whether an interval is to be sent from this CPU. Between windows, that takes no call.
#[inline(always)]
pub fn is_wanted(cpu: &Cpu, start: u64, end: u64) -> bool {
    let own = &cpu.scheduler;
    let (half_width, shift) = (own.half_width_ns.get(), own.period_shift.get() & 63);
    let is_possible = (start.wrapping_sub(half_width) ^ end.wrapping_add(half_width)) >> shift
        | (start ^ end) >> (own.grid_shift.get() & 63)
        | (own.known_level.get() ^ (own.level.get() + 1));
    is_possible != 0 && rperf_is_wanted(start, end) != 0
}

/// 1 or 0. It is exported, as are the next two, so that the verifier checks it once and not for
/// each path that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_is_wanted(start: u64, end: u64) -> u32 {
    let Some(cpu) = cpu::of(cpu::id()) else { return 0 };
    let cursor = &cpu.rings[RingId::Intervals as usize];
    let extra = extra_levels(cursor.fill_from(cursor.tail.get()));
    let level = cpu.scheduler.level.get();
    let usual = Windows::at_level(level as u32);
    cpu.scheduler.known_level.set(level + 1);
    cpu.scheduler.period_shift.set(usual.period_shift.into());
    cpu.scheduler.half_width_ns.set(usual.half_width_ns);
    let windows = Windows::at_level(level as u32 + extra);
    let grid_shift = (cpu.scheduler.grid_shift.get() + u64::from(extra)).min(NO_GRID.into());
    (windows.touch(start, end) || spans_grid(start, end, grid_shift)).into()
}

/// `id` is the kernel's for the thread.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_slot_of(id: u32) -> u32 {
    let Some(bucket) = THREAD_KEYS.get(id % BUCKETS).filter(|_| id != 0) else { return NO_SLOT };
    bucket.0.iter().position(|key| key.get() == id).map_or(NO_SLOT, |at| slot(id, at))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_claim_slot(id: u32) -> u32 {
    let (Some(bucket), Some(cpu)) = (THREAD_KEYS.get(id % BUCKETS), cpu::of(cpu::id())) else {
        return NO_SLOT;
    };
    let known = rperf_slot_of(id);
    if known != NO_SLOT {
        return known;
    }
    let takes = |key: &Shared<u32>| key.get() == 0 && [0, id].contains(&key.replace_if(0, id));
    let Some(at) = bucket.0.iter().position(takes) else {
        cpu::lose(cpu, Loss::ThreadTableFull);
        return NO_SLOT;
    };
    cpu.scheduler.threads.add(1);
    slot(id, at)
}

#[inline(always)]
fn slot(id: u32, in_bucket: usize) -> u32 {
    in_bucket as u32 * BUCKETS + id % BUCKETS
}

/// The state of the task with this address and the kernel's id.
#[inline(always)]
pub fn find(task: u64, id: u32) -> Option<&'static ThreadState> {
    in_slot(rperf_slot_of(id), task)
}

/// The slot of any task. For one that this CPU has met lately, that takes no call.
#[inline(always)]
pub fn slot_of_task(cpu: &Cpu, task: u64) -> u32 {
    let hash = task.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_SLOTS.ilog2());
    let recent = &cpu.scheduler.recent_slots[hidden(cpu, hash) as usize % RECENT_SLOTS];
    if in_slot(recent.get(), task).is_none() {
        recent.set(rperf_slot_of(task::kernel_id_of(task)));
    }
    recent.get()
}

#[inline(always)]
pub fn in_slot(slot: u32, task: u64) -> Option<&'static ThreadState> {
    at(slot).filter(|thread| thread.task.get() == task)
}

#[inline(always)]
pub fn at(slot: u32) -> Option<&'static ThreadState> {
    THREADS.get(slot)
}

/// Makes a state for a task that has used this much CPU time. The caller sets its sleep, and since
/// when it is off the CPU.
#[inline(always)]
pub fn claim(task: u64, id: u32, ids: Ids, runtime_ns: u64) -> Option<&'static ThreadState> {
    let thread = THREADS.get(rperf_claim_slot(id))?;
    thread.pid.set(ids.pid);
    thread.tid.set(ids.tid);
    thread.cgroup.set(0);
    thread.runtime_ns.set(runtime_ns);
    thread.first_runtime_ns.set(runtime_ns);
    thread.was_sent.set(0);
    thread.tried_at.set(0);
    clear_wakeup(thread);
    thread.task.set(task);
    Some(thread)
}

#[inline(always)]
pub fn free(cpu: &Cpu, thread: &ThreadState, slot: u32) {
    thread.task.set(0);
    if let Some(bucket) = THREAD_KEYS.get(slot % BUCKETS) {
        bucket.0[(slot / BUCKETS) as usize % IDS_IN_BUCKET].set(0);
        cpu.scheduler.threads.add(u64::MAX);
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

/// Notes the cost of a program that began at `began`, on a thread of the target.
#[inline(always)]
pub fn charge(cpu: &Cpu, began: u64) {
    if began & UNTIMED_BITS == 0 {
        cpu.probe_ns.add_local(cpu::now().wrapping_sub(began) << UNTIMED_BITS.count_ones());
    }
}
