//! A context switch ends one thread's run, and another's wait.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_current_cgroup_id;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::cpu::{Cpu, Loss};
use rperf_common::scheduler::*;
use rperf_common::windows::TICK_SHIFT;

use super::maps::{self, SCHEDULER_SETTINGS};
use super::{sleep, stacks};
use crate::atomic::Atomic;
use crate::cpu::{self, SETTINGS};
use crate::memory::read;
use crate::user_stack::SavedRegisters;
use crate::{scope, setting, task};

/// A wake-up can overtake the switch that it races with by this much. An older one found the
/// thread still running, and ends no sleep.
const WAKEUP_RACE_NS: u64 = 20_000;

#[raw_tracepoint]
pub fn rperf_switch(context: RawTracePointContext) -> i32 {
    let Some(cpu) = cpu::measuring() else { return 0 };
    let (is_preempted, state) = (context.arg::<u64>(0) as u8 != 0, context.arg::<u64>(3) as u32);
    let (now, id) = (cpu::now(), bpf_get_current_pid_tgid() as u32);
    let state = if is_preempted { 0 } else { state };
    let sleeps = id != 0 && rperf_switch_out(id, state, now) != 0;
    if sleeps
        && rperf_fall_asleep(id, state, now) != 0
        && let Some(thread) = maps::find(task::current(), id)
    {
        stacks::send_sleep(context.as_ptr(), cpu, thread, now);
    }
    cpu.scheduler.switched_at.set(now);
    if rperf_switch_in(context.arg(2), now) != 0 || sleeps {
        maps::charge(cpu, now);
    }
    0
}

/// 1 if a thread of the target has fallen asleep. It is exported, as are the next, so that the
/// verifier checks it once and not for each path that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_switch_out(id: u32, state: u32, now: u64) -> u32 {
    let Some(cpu) = cpu::of(cpu::id()) else { return 0 };
    let (task, ids) = (task::current(), task::current_ids());
    let (known, start) = (maps::find(task, id), cpu.scheduler.switched_at.get());
    // A thread that has exited has no id left in a pid namespace.
    if !(if ids.tid == 0 { known.is_some() } else { scope::has_current() }) {
        if maps::is_wanted(start, now) {
            send_run(cpu, None, ids, now, 0);
        }
        known.into_iter().for_each(|thread| maps::free(cpu, thread, id));
        return 0;
    }
    cpu.scheduler.switches.add_local(1);
    let runtime: u64 = read(task, setting!(SCHEDULER_SETTINGS.layout.task_runtime));
    let run_ns = now.saturating_sub(start);
    let adopt = || maps::claim(task, id, ids, runtime.saturating_sub(run_ns));
    let Some(thread) = known.or_else(adopt) else {
        cpu.scheduler.unsent_run_ns.add_local(run_ns);
        cpu.scheduler.unsent_cpu_ns.add_local(run_ns);
        return 0;
    };
    let cpu_ns = runtime.saturating_sub(thread.runtime_ns.get());
    thread.runtime_ns.set(runtime);
    // SAFETY: the helper takes no arguments and cannot fail.
    thread.cgroup.set(unsafe { bpf_get_current_cgroup_id() });
    let is_dead = state & task_state::DEAD != 0;
    // A long run is always sent, since it may have to be divided between two periods.
    if run_ns >> TICK_SHIFT != 0
        || (is_dead && thread.was_sent.get() != 0)
        || maps::is_wanted(start, now)
    {
        send_run(cpu, Some(thread), ids, now, cpu_ns);
    } else {
        cpu.scheduler.unsent_run_ns.add_local(run_ns);
        cpu.scheduler.unsent_cpu_ns.add_local(cpu_ns);
    }
    if is_dead {
        maps::free(cpu, thread, id);
        return 0;
    }
    if now.wrapping_sub(maps::woken_at(thread)) > WAKEUP_RACE_NS {
        maps::clear_wakeup(thread);
    }
    thread.off_cpu_since.set(now);
    if state & task_state::ASLEEP == 0 {
        thread.sleep.set(sleep::AWAKE);
        return 0;
    }
    1
}

/// Notes where. 1 if that succeeded.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_fall_asleep(id: u32, state: u32, now: u64) -> u32 {
    let task = task::current();
    let Some(thread) = maps::find(task, id) else { return 0 };
    let mut sleep = sleep::of_task(task, SavedRegisters::of_current(), state);
    if setting!(SCHEDULER_SETTINGS.copies_stacks) != 0 && maps::is_wanted(now, now) {
        sleep.place.callers = stacks::rperf_hash_callers(sleep.place.sp);
    }
    sleep::find_subject(&mut sleep, thread, now);
    thread.sleep.set(sleep);
    (sleep.state != 0).into()
}

/// Of the running thread. It is another's if it has no state.
#[inline(always)]
fn send_run(cpu: &Cpu, thread: Option<&ThreadState>, ids: task::Ids, now: u64, cpu_ns: u64) {
    let Some((run, entry)) = maps::intervals(cpu).reserve::<Span>() else {
        return cpu::lose(cpu, Loss::IntervalDropped);
    };
    (run.start, run.end, run.cpu_ns) = (cpu.scheduler.switched_at.get(), now, cpu_ns);
    (run.cpu, run.comm) = (cpu::id(), scope::current_comm());
    match thread {
        Some(thread) => identify(run, thread, interval_kind::RUN),
        None => {
            (run.pid, run.tid, run.kind) = (ids.pid, ids.tid, interval_kind::FOREIGN_RUN);
            // SAFETY: the helper takes no arguments and cannot fail.
            (run.total_cpu_ns, run.cgroup) = (0, unsafe { bpf_get_current_cgroup_id() });
        }
    }
    entry.submit();
}

/// 1 for a thread of the target.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_switch_in(task: u64, now: u64) -> u32 {
    let Some(thread) = maps::find(task, task::kernel_id_of(task)) else { return 0 };
    let start = thread.off_cpu_since.get();
    if start != 0
        && maps::is_wanted(start, now)
        && let Some(cpu) = cpu::of(cpu::id())
    {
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
