//! A context switch ends one thread's run, and another's wait.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_current_cgroup_id;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::cpu::{Cpu, Loss};
use rperf_common::lock::postgres;
use rperf_common::scheduler::*;

use super::maps::{self, INTERVALS, SCHEDULER_SETTINGS};
use super::sleep_sample;
use crate::atomic::Atomic;
use crate::cpu::{self, SETTINGS};
use crate::locks::wait_event;
use crate::memory::read;
use crate::user_stack::{self, SavedRegisters};
use crate::{scope, setting, task};

/// A wake-up can overtake the switch that it races with by this much. An older one found the
/// thread still running, and ends no sleep.
const WAKEUP_RACE_NS: u64 = 20_000;
const JOBCTL_TRAP_FREEZE_BIT: u32 = 23;

#[raw_tracepoint]
pub fn rperf_switch(context: RawTracePointContext) -> i32 {
    let Some(cpu) = cpu::measuring() else { return 0 };
    let (is_preempted, state) = (context.arg::<u64>(0) as u8 != 0, context.arg::<u64>(3) as u32);
    let now = cpu::now();
    let is_idle_task = bpf_get_current_pid_tgid() == 0;
    if !is_idle_task {
        let state = if is_preempted { 0 } else { state };
        switch_out(context.as_ptr(), cpu, context.arg(1), state, now);
    }
    cpu.scheduler.switched_at.set(now);
    if let Some(thread) = maps::find(context.arg(2)) {
        switch_in(cpu, thread, context.arg(2), now);
    }
    0
}

#[inline(always)]
fn switch_out(context: *mut c_void, cpu: &Cpu, task: u64, state: u32, now: u64) {
    let (ids, known) = (task::current_ids(), maps::find(task));
    let start = cpu.scheduler.switched_at.get();
    let is_sent = spans_grid(start, now, cpu.scheduler.grid_shift.get());
    // A thread that has exited has no id left in a pid namespace.
    let is_member = if ids.tid == 0 { known.is_some() } else { scope::has_current() };
    let runtime: u64 =
        if is_member { read(task, setting!(SCHEDULER_SETTINGS.layout.task_runtime)) } else { 0 };
    let run_ns = now.saturating_sub(start);
    let cpu_ns = known.map_or(run_ns, |thread| runtime.saturating_sub(thread.runtime_ns.get()));
    cpu.scheduler.switches.add_local(is_member.into());
    if is_sent {
        let kind = if is_member { interval_kind::RUN } else { interval_kind::FOREIGN_RUN };
        send_run(cpu, known, kind, now, cpu_ns);
    } else if is_member {
        cpu.scheduler.unsent_run_ns.add_local(run_ns);
        cpu.scheduler.unsent_cpu_ns.add_local(cpu_ns);
    }
    if !is_member || state & task_state::DEAD != 0 {
        if known.is_some() {
            maps::free(task);
        }
        return;
    }
    let Some(thread) = known.or_else(|| maps::claim(cpu, task)) else { return };
    if known.is_none() || now.wrapping_sub(maps::woken_at(thread)) > WAKEUP_RACE_NS {
        maps::clear_wakeup(thread);
    }
    if ids.tid != 0 {
        thread.pid.set(ids.pid);
        thread.tid.set(ids.tid);
    }
    // SAFETY: the helper takes no arguments and cannot fail.
    thread.cgroup.set(unsafe { bpf_get_current_cgroup_id() });
    thread.runtime_ns.set(runtime);
    thread.off_cpu_since.set(now);
    let mut sleep = sleep_of(SavedRegisters::of_current(), with_freezer(task, state));
    if sleep.state != 0 && cpu.scheduler.reads_wait_events.get() != 0 {
        let event = wait_event::current(ids.pid);
        if postgres::is_lock(event) {
            (sleep.system_call, sleep.argument) = (POSTGRES_LOCK, event.into());
        }
    }
    thread.sleep.set(sleep);
    if sleep.state != 0 {
        sleep_sample::send_if_new(context, cpu, &sleep, now);
    }
}

#[inline(always)]
pub fn with_freezer(task: u64, state: u32) -> u32 {
    if state & task_state::FREEZABLE == 0 {
        return state;
    }
    let jobs: u32 = read(task, setting!(SCHEDULER_SETTINGS.layout.task_jobctl));
    state | ((jobs >> JOBCTL_TRAP_FREEZE_BIT & 1) * task_state::FROZEN)
}

#[inline(always)]
pub fn sleep_of(saved: SavedRegisters, state: u32) -> Sleep {
    match state & task_state::ASLEEP {
        0 => Sleep { ip: 0, sp: 0, argument: 0, system_call: 0, state: 0 },
        state => {
            let system_call = saved.system_call();
            // In a page fault the register holds anything, and would make every sleep a new one.
            let argument = saved.argument::<0>() & !(i64::from(system_call) >> 63) as u64;
            Sleep { ip: saved.ip(), sp: saved.sp(), argument, system_call, state }
        }
    }
}

#[inline(never)]
fn send_run(cpu: &Cpu, known: Option<&ThreadState>, kind: u32, now: u64, cpu_ns: u64) {
    let Some(mut entry) = INTERVALS.reserve::<Interval>(0) else {
        return cpu::lose(cpu, Loss::IntervalDropped);
    };
    // SAFETY: ring memory is mapped, and any bits are a valid `Interval`. The reader does not
    // look at a run's sleep or wake-up.
    let run = unsafe { entry.assume_init_mut() };
    (run.start, run.end, run.cpu_ns) = (cpu.scheduler.switched_at.get(), now, cpu_ns);
    let ids = task::current_ids();
    (run.pid, run.tid) = match known {
        Some(thread) if ids.tid == 0 => (thread.pid.get(), thread.tid.get()),
        _ => (ids.pid, ids.tid),
    };
    (run.cpu, run.kind, run.comm) = (cpu::id(), kind, scope::current_comm());
    // SAFETY: the helper takes no arguments and cannot fail.
    run.cgroup = unsafe { bpf_get_current_cgroup_id() };
    entry.submit(user_stack::wakeup(&INTERVALS, false));
}

#[inline(always)]
fn switch_in(cpu: &Cpu, thread: &ThreadState, task: u64, now: u64) {
    let (start, mut wakeup) = (thread.off_cpu_since.get(), thread.wakeup.get());
    thread.off_cpu_since.set(0);
    maps::clear_wakeup(thread);
    // A thread that was preempted waited for whatever ran here.
    if wakeup.time == 0 {
        wakeup.sampled_at = cpu.scheduler.sampled_at.get();
    }
    let is_sent =
        spans_grid(start, now, cpu.scheduler.grid_shift.get()) || wakeup.sampled_at > start;
    if start == 0 || !is_sent {
        return;
    }
    let Some(mut entry) = INTERVALS.reserve::<Interval>(0) else {
        return cpu::lose(cpu, Loss::IntervalDropped);
    };
    // SAFETY: ring memory is mapped, and any bits are a valid `Interval`.
    let wait = unsafe { entry.assume_init_mut() };
    fill_wait(wait, thread, task);
    (wait.start, wait.end, wait.wakeup) = (start, now, wakeup);
    entry.submit(user_stack::wakeup(&INTERVALS, false));
}

/// All but the times and the wake-up.
#[inline(always)]
pub fn fill_wait(wait: &mut Interval, thread: &ThreadState, task: u64) {
    (wait.pid, wait.tid, wait.cgroup) = (thread.pid.get(), thread.tid.get(), thread.cgroup.get());
    (wait.kind, wait.sleep) = (interval_kind::WAIT, thread.sleep.get());
    wait.comm = read(task, setting!(SETTINGS.layout.task_comm));
}
