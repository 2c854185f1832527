//! A context switch ends one thread's run, and another's wait.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_current_cgroup_id;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::cpu::{Cpu, Loss};
use rperf_common::scheduler::*;
use rperf_common::windows::TICK_SHIFT;

use super::current::Current;
use super::maps::{self, NO_SLOT, SCHEDULER_SETTINGS};
use super::{sleep, stacks};
use crate::atomic::Atomic;
use crate::cpu::{self, SETTINGS};
use crate::memory::read;
use crate::{scope, setting, task};

/// A wake-up can overtake the switch that it races with by this much. An older one found the
/// thread still running, and ends no sleep.
const WAKEUP_RACE_NS: u64 = 20_000;

#[raw_tracepoint]
pub fn rperf_switch(context: RawTracePointContext) -> i32 {
    let Some(cpu) = cpu::measuring() else { return 0 };
    let (is_preempted, state) = (context.arg::<u64>(0) as u8 != 0, context.arg::<u64>(3) as u32);
    let (now, state) = (cpu::now(), if is_preempted { 0 } else { state });
    let sleeper = rperf_switch_out(context.arg(1), state, now);
    if sleeper != NO_SLOT && rperf_fall_asleep(sleeper, state, now) != 0 {
        maps::at(sleeper).into_iter().for_each(stacks::note_callers);
    }
    cpu.scheduler.switched_at.set(now);
    let is_target = rperf_switch_in(context.arg(2), now) != 0;
    if let Some(thread) = maps::at(sleeper) {
        stacks::send_sleep(context.as_ptr(), cpu, thread, now);
    }
    if is_target || sleeper != NO_SLOT {
        maps::charge(cpu, now);
    }
    0
}

/// The slot of the thread, if it is the target's and falls asleep. It is exported, as are the next,
/// so that the verifier checks it once and not for each path that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_switch_out(task: u64, state: u32, now: u64) -> u32 {
    let Some(cpu) = cpu::of(cpu::id()) else { return NO_SLOT };
    let (ids, start) = (task::current_ids(), cpu.scheduler.switched_at.get());
    let mut slot = cpu.scheduler.running_slot.get() as u32;
    // A thread that has exited has no id left in a pid namespace, and an idle task has none at all.
    if ids.tid == 0 {
        match bpf_get_current_pid_tgid() as u32 {
            0 => return NO_SLOT,
            id => slot = maps::rperf_slot_of(id),
        }
    }
    let mut known = maps::in_slot(slot, task);
    // An exec gives any thread its process's id.
    if let Some(thread) = known.filter(|it| ids.tid != 0 && it.tid.get() != ids.tid) {
        maps::free(cpu, thread, slot);
        known = None;
    }
    if !(if ids.tid == 0 { known.is_some() } else { scope::has(ids) }) {
        if let Some(thread) = known {
            maps::free(cpu, thread, slot);
        }
        if maps::is_wanted(cpu, start, now) {
            send_run(cpu, None, ids, now, 0);
        }
        return NO_SLOT;
    }
    cpu.scheduler.switches.add_local(1);
    let (runtime, run_ns) = (Current::get().runtime_ns(), now.saturating_sub(start));
    if known.is_none() {
        slot = rperf_slot_for_current(task, runtime.saturating_sub(run_ns), start);
    }
    let Some(thread) = maps::at(slot) else {
        cpu.scheduler.unsent_run_ns.add_local(run_ns);
        cpu.scheduler.unsent_cpu_ns.add_local(run_ns);
        return NO_SLOT;
    };
    let cpu_ns = runtime.saturating_sub(thread.runtime_ns.get());
    thread.runtime_ns.set(runtime);
    let is_dead = state & task_state::DEAD != 0;
    // A long run is always sent, since it may have to be divided between two periods.
    if run_ns >> TICK_SHIFT != 0
        || (is_dead && thread.was_sent.get() != 0)
        || maps::is_wanted(cpu, start, now)
    {
        send_run(cpu, Some(thread), ids, now, cpu_ns);
    } else {
        cpu.scheduler.unsent_run_ns.add_local(run_ns);
        cpu.scheduler.unsent_cpu_ns.add_local(cpu_ns);
    }
    if is_dead {
        maps::free(cpu, thread, slot);
        return NO_SLOT;
    }
    if now.wrapping_sub(maps::woken_at(thread)) > WAKEUP_RACE_NS {
        maps::clear_wakeup(thread);
    }
    thread.off_cpu_since.set(now);
    if state & task_state::ASLEEP == 0 {
        thread.sleep.set(sleep::AWAKE);
        return NO_SLOT;
    }
    slot
}

/// For a thread that was not seen to get its CPU at `start`, and has used this much time before.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_slot_for_current(task: u64, runtime_ns: u64, start: u64) -> u32 {
    let id = task::kernel_id_of(task);
    if maps::find(task, id).is_none() {
        maps::claim(task, id, task::current_ids(), runtime_ns);
    } else {
        // Now and then a switch does not reach the probe, and the thread's wait is still open.
        rperf_switch_in(task, start);
    }
    maps::rperf_slot_of(id)
}

/// Notes where. 1 if that is in a window, where it is worth telling callers apart.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_fall_asleep(slot: u32, state: u32, now: u64) -> u32 {
    let (Some(cpu), Some(thread)) = (cpu::of(cpu::id()), maps::at(slot)) else { return 0 };
    thread.sleep.set(sleep::of_current(cpu, thread, state, now));
    if thread.cgroup.get() == 0 {
        thread.cgroup.set(current_cgroup());
    }
    (setting!(SCHEDULER_SETTINGS.copies_stacks) != 0 && maps::is_wanted(cpu, now, now)).into()
}

#[inline(always)]
fn current_cgroup() -> u64 {
    // SAFETY: the helper takes no arguments and cannot fail.
    unsafe { bpf_get_current_cgroup_id() }
}

/// Of the running thread. It is another's if it has no state.
#[inline(always)]
fn send_run(cpu: &Cpu, thread: Option<&ThreadState>, ids: task::Ids, now: u64, cpu_ns: u64) {
    let Some((run, entry)) = maps::intervals(cpu).reserve::<Span>() else {
        return cpu::lose(cpu, Loss::IntervalDropped);
    };
    (run.start, run.end, run.cpu_ns) = (cpu.scheduler.switched_at.get(), now, cpu_ns);
    (run.cpu, run.comm) = (cpu::id(), scope::current_comm());
    run.cgroup = current_cgroup();
    match thread {
        Some(thread) => {
            thread.cgroup.set(run.cgroup);
            identify(run, thread, interval_kind::RUN);
        }
        None => {
            (run.pid, run.tid, run.total_cpu_ns) = (ids.pid, ids.tid, 0);
            run.kind = interval_kind::FOREIGN_RUN;
        }
    }
    entry.submit();
}

/// 1 for a thread of the target.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_switch_in(task: u64, now: u64) -> u32 {
    let Some(cpu) = cpu::of(cpu::id()) else { return 0 };
    let slot = maps::slot_of_task(cpu, task);
    cpu.scheduler.running_slot.set(slot.into());
    let Some(thread) = maps::in_slot(slot, task) else { return 0 };
    let start = thread.off_cpu_since.get();
    if start != 0 && maps::is_wanted(cpu, start, now) {
        match maps::intervals(cpu).reserve::<Interval>() {
            Some((wait, entry)) => {
                fill_wait(wait, thread, task);
                (wait.span.start, wait.span.end) = (start, now);
                entry.submit();
            }
            None => cpu::lose(cpu, Loss::IntervalDropped),
        }
    }
    thread.off_cpu_since.set(0);
    maps::clear_wakeup(thread);
    1
}

/// All but the times.
#[inline(always)]
pub fn fill_wait(wait: &mut Interval, thread: &ThreadState, task: u64) {
    identify(&mut wait.span, thread, interval_kind::WAIT);
    wait.span.comm = read(task, setting!(SETTINGS.layout.task_comm));
    wait.sleep = thread.sleep.get();
    wait.wakeup = thread.wakeup.get();
}

/// Says whose a span is, for user space.
#[inline(always)]
pub fn identify(span: &mut Span, thread: &ThreadState, kind: u32) {
    (span.pid, span.tid, span.cgroup) = (thread.pid.get(), thread.tid.get(), thread.cgroup.get());
    span.total_cpu_ns = thread.runtime_ns.get().wrapping_sub(thread.first_runtime_ns.get());
    span.kind = kind;
    thread.was_sent.set(1);
}
