//! The interval that each thread is in now. User space asks at the start of a measurement, which
//! also makes the target's threads known, and at the end of each period.

use rperf_common::scheduler::*;

use super::maps::{self, SCHEDULER_SETTINGS};
use super::switch::{fill_wait, identify};
use super::{files, sleep};
use crate::cpu::{self, SETTINGS};
use crate::memory::read;
use crate::task_iterator::TaskContext;
use crate::user_stack::SavedRegisters;
use crate::{scope, setting, task};

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn rperf_open_intervals(context: &TaskContext) -> i32 {
    let Some((task, saved)) = context.thread() else { return 0 };
    if cpu::measuring().is_none() {
        return 0;
    }
    let now = cpu::now();
    if maps::find(task, task::kernel_id_of(task)).is_none() {
        // An exported function takes no pointer, so read it again as a number.
        let saved = read(core::ptr::from_ref(&core::hint::black_box(saved)) as u64, 0);
        rperf_adopt(task, saved, now);
    }
    write(context, task, saved, now);
    0
}

/// The record is large, so it does not share the stack with `rperf_adopt`.
#[inline(never)]
fn write(context: &TaskContext, task: u64, saved: SavedRegisters, now: u64) {
    // SAFETY: it is plain integers.
    let mut open: OpenInterval = unsafe { core::mem::zeroed() };
    let interval = &mut open.interval;
    match maps::find(task, task::kernel_id_of(task)) {
        known if is_running(task) => {
            let (run, ids) = (&mut interval.span, task::ids_of(task));
            run.cpu = read(task, setting!(SCHEDULER_SETTINGS.layout.task_cpu));
            run.start = cpu::of(run.cpu).map_or(now, |it| it.scheduler.switched_at.get());
            (run.pid, run.tid, run.kind) = (ids.pid, ids.tid, interval_kind::FOREIGN_RUN);
            run.comm = read(task, setting!(SETTINGS.layout.task_comm));
            if let Some(thread) = known {
                identify(run, thread, interval_kind::RUN);
                run.cpu_ns = runtime_of(task).saturating_sub(thread.runtime_ns.get());
                run.total_cpu_ns += run.cpu_ns;
            }
        }
        Some(thread) => {
            fill_wait(interval, thread, task);
            interval.span.start = thread.off_cpu_since.get();
            // That wake-up came just before the sleep, and did not end it.
            if state_of(task) & task_state::ASLEEP != 0 {
                interval.wakeup.time = 0;
            }
            open.registers = saved.for_unwinding();
            let number = interval.sleep.argument as u32;
            files::describe(&mut open.details, task, saved, number, files::dentry_at(task, number));
        }
        None => return,
    }
    open.interval.span.end = now;
    context.write(&open);
}

/// Gives a task a state if it is the target's. It is exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_adopt(task: u64, saved_registers: u64, now: u64) -> u32 {
    let (ids, state) = (task::ids_of(task), state_of(task));
    if ids.tid != 0
        && state & task_state::DEAD == 0
        && scope::has_listed(ids)
        && let Some(thread) = maps::claim(task, task::kernel_id_of(task), ids, runtime_of(task))
    {
        thread.sleep.set(sleep::of_task(task, SavedRegisters(saved_registers), state));
        thread.off_cpu_since.set(if is_running(task) { 0 } else { now });
    }
    0
}

#[inline(always)]
fn state_of(task: u64) -> u32 {
    read(task, setting!(SETTINGS.layout.task_state))
}

#[inline(always)]
fn runtime_of(task: u64) -> u64 {
    read(task, setting!(SCHEDULER_SETTINGS.layout.task_runtime))
}

#[inline(always)]
fn is_running(task: u64) -> bool {
    read::<u32>(task, setting!(SCHEDULER_SETTINGS.layout.task_on_cpu)) as u8 != 0
}
