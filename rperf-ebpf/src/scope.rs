//! Who is part of the target, and who is running.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::generated::bpf_get_current_comm;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, CgroupArray};
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::cpu::{Cpu, INTERRUPT};
use rperf_common::settings::{ABSENT, MOST_CGROUPS, scope};
use rperf_common::shared::Shared;

use crate::atomic::Atomic;
use crate::cpu::{self, SETTINGS};
use crate::memory::{pointer, read};
use crate::opaque::{hidden, is_zero};
use crate::{setting, task};

#[map]
static MEMBERS: Array<Shared<u64>> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static CGROUPS: CgroupArray = CgroupArray::with_max_entries(MOST_CGROUPS, 0);

/// Whether the running thread is part of the target.
#[inline(always)]
pub fn has_current() -> bool {
    has_running(task::current_ids)
}

/// The same, for a caller that has the running thread's ids.
#[inline(always)]
pub fn has(ids: task::Ids) -> bool {
    has_running(|| ids)
}

#[inline(always)]
fn has_running(ids: impl Fn() -> task::Ids) -> bool {
    match setting!(SETTINGS.scope) {
        scope::SYSTEM => true,
        scope::PROCESSES => is_member(ids().pid),
        scope::THREADS => is_member(ids().tid),
        _ => (0..setting!(SETTINGS.cgroups).min(MOST_CGROUPS))
            .any(|index| CGROUPS.current_task_under_cgroup(index) == Ok(true)),
    }
}

/// Whether any thread is part of the target. For cgroups, user space lists their threads first.
#[inline(always)]
pub fn has_listed(ids: task::Ids) -> bool {
    match setting!(SETTINGS.scope) {
        scope::SYSTEM => true,
        scope::PROCESSES => is_member(ids.pid),
        _ => is_member(ids.tid),
    }
}

/// As `has_current`, but an interrupt is not part of the thread that it happens to land on.
#[inline(always)]
pub fn has_current_context(cpu: &Cpu) -> bool {
    setting!(SETTINGS.scope) == scope::SYSTEM || (has_current() && !in_interrupt(cpu))
}

#[inline(always)]
fn is_member(id: u32) -> bool {
    MEMBERS.get(id / 64).is_some_and(|word| word.get() >> (id % 64) & 1 != 0)
}

/// Every new task writes its own bit, so an id that is used again is not taken for the old one.
#[raw_tracepoint]
pub fn rperf_fork(context: RawTracePointContext) -> i32 {
    let child = task::ids_of(context.arg(1));
    let is_member =
        setting!(SETTINGS.scope) == scope::PROCESSES && child.pid == child.tid && has_current();
    let Some(word) = MEMBERS.get(child.tid / 64).filter(|_| child.tid != 0) else { return 0 };
    // Nobody else writes this bit now, so adding or subtracting it leaves its neighbours alone.
    let bit = 1u64 << (child.tid % 64);
    word.add((if is_member { bit } else { 0 }).wrapping_sub(word.get() & bit));
    if is_member && setting!(SETTINGS.verbose) != 0 {
        aya_log_ebpf::debug!(&context, "following process {}", child.pid);
    }
    0
}

#[inline(always)]
fn in_interrupt(cpu: &Cpu) -> bool {
    interrupt_bits(cpu) != 0
}

/// The bits of the preemption count that say which kinds of interrupt are being served.
#[inline(never)]
pub fn interrupt_bits(cpu: &Cpu) -> u32 {
    let count: u32 = match setting!(SETTINGS.layout.task_preempt_count) {
        ABSENT => read(per_cpu(cpu, setting!(SETTINGS.layout.rq_to_preempt_count)), 0),
        offset => read(task::current(), offset),
    };
    count & setting!(SETTINGS.layout.interrupt_mask)
}

/// The address of the per-CPU variable at this signed distance from the run queue, which is
/// another. Zero if it is not known.
#[inline(always)]
pub fn per_cpu(cpu: &Cpu, distance: u32) -> u64 {
    if distance == ABSENT {
        return 0;
    }
    if cpu.run_queue.get() == 0 {
        let fair = pointer(task::current(), setting!(SETTINGS.layout.task_cfs_rq));
        let queue = pointer(fair, setting!(SETTINGS.layout.cfs_rq_rq));
        if queue == 0 || read::<u32>(queue, setting!(SETTINGS.layout.rq_cpu)) != cpu::id() {
            return 0;
        }
        cpu.run_queue.set(queue);
    }
    cpu.run_queue.get().wrapping_add_signed((distance as i32).into())
}

/// The running thread's id, or `INTERRUPT`.
#[inline(always)]
pub fn running_tid(cpu: &Cpu) -> u32 {
    let tid = if in_interrupt(cpu) { INTERRUPT } else { task::current_ids().tid };
    hidden(cpu, tid.into()) as u32
}

#[inline(always)]
pub fn current_comm() -> [u64; 2] {
    let mut comm = [0u64; 2];
    // SAFETY: the helper writes at most the 16 bytes that it is given.
    unsafe { bpf_get_current_comm(comm.as_mut_ptr().cast(), 16) };
    comm
}

/// An interrupt has no name.
#[inline(always)]
pub fn comm_of_running(tid: u32) -> [u64; 2] {
    let kept = is_zero((tid ^ INTERRUPT).into()).wrapping_sub(1);
    current_comm().map(|word| word & kept)
}
