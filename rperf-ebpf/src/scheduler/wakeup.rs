//! Notes when a thread of the target becomes ready to run, and who made it so.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::scheduler::*;
use rperf_common::settings;

use super::current::Current;
use super::maps::{self, SCHEDULER_SETTINGS};
use super::sleep::AWAKE;
use super::stacks;
use super::waker::rperf_waker_context;
use crate::cpu::{self, SETTINGS};
use crate::{scope, setting, task};

/// A woken thread mostly runs within this time, so a window that opens later will miss its wait.
const USUAL_LATENCY_NS: u64 = 100_000;

#[raw_tracepoint]
pub fn rperf_waking(program: RawTracePointContext) -> i32 {
    let woken = program.arg(0);
    let Some(cpu) = cpu::measuring() else { return 0 };
    let Some(thread) = maps::in_slot(maps::slot_of_task(cpu, woken), woken) else { return 0 };
    let (now, ids) = (cpu::now(), task::current_ids());
    let context = rperf_waker_context(woken, ids.pid, ids.tid);
    let mut wakeup = by_current(now, ids, context);
    if context & context::SOFTIRQ != 0 {
        wakeup.place.system_call = Current::get().entry().0.system_call;
    }
    let involuntary = context::HARD_INTERRUPT | context::KERNEL_THREAD | context::TIMER;
    // It is zero if the wake-up has overtaken the switch.
    let asleep_since = thread.off_cpu_since.get().wrapping_sub(1).min(now);
    let has_stack = setting!(SCHEDULER_SETTINGS.copies_stacks) != 0
        && context & (involuntary | context::TARGET) == context::TARGET
        && maps::is_wanted(cpu, asleep_since, now + USUAL_LATENCY_NS)
        // Its process may have no mappings left to name a stack by.
        && Current::get().flags() & PF_EXITING == 0;
    if has_stack {
        wakeup.place = Current::get().entry().0;
        wakeup.place.callers = stacks::rperf_hash_callers(wakeup.place.sp);
    }
    thread.wakeup.set(wakeup);
    if has_stack {
        stacks::send_wakeup(cpu, ids, wakeup.place, now);
    }
    if context & context::TARGET != 0 {
        maps::charge(cpu, now);
    }
    0
}

#[inline(always)]
fn by_current(time: u64, task::Ids { pid, tid }: task::Ids, context: u32) -> Wakeup {
    let comm = Current::get().comm();
    Wakeup { time, comm, place: AWAKE.place, pid, tid, context: context.into() }
}

/// A new thread waits for a CPU before its first run.
#[raw_tracepoint]
pub fn rperf_new_thread(program: RawTracePointContext) -> i32 {
    if cpu::measuring().is_none() {
        return 0;
    }
    let (task, is_inherited) =
        (program.arg(0), setting!(SETTINGS.scope) == settings::scope::CGROUPS);
    let (ids, is_parent_member) = (task::ids_of(task), scope::has_current());
    if ids.tid != 0
        && (if is_inherited { is_parent_member } else { scope::has_listed(ids) })
        && let Some(thread) = maps::claim(task, task::kernel_id_of(task), ids, 0)
    {
        let now = cpu::now();
        let context = context::FORK | (u32::from(is_parent_member) * context::TARGET);
        thread.sleep.set(AWAKE);
        thread.wakeup.set(by_current(now, task::current_ids(), context));
        thread.off_cpu_since.set(now);
    }
    0
}
