//! The interval that each thread is in now. User space asks at the start of a measurement, which
//! also makes the target's threads known, and at the end of each period.

use rperf_common::scheduler::*;

use super::files;
use super::maps::{self, SCHEDULER_SETTINGS};
use super::switch::{fill_wait, sleep_of, with_freezer};
use crate::cpu::{self, SETTINGS};
use crate::memory::read;
use crate::task_iterator::TaskContext;
use crate::{scope, setting, task};

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn rperf_open_intervals(context: &TaskContext) -> i32 {
    let Some((task, saved)) = context.thread() else { return 0 };
    let Some(cpu) = cpu::measuring() else { return 0 };
    let state: u32 = read(task, setting!(SETTINGS.layout.task_state));
    let is_running = read::<u32>(task, setting!(SCHEDULER_SETTINGS.layout.task_on_cpu)) as u8 != 0;
    let runtime: u64 = read(task, setting!(SCHEDULER_SETTINGS.layout.task_runtime));
    let (ids, now, mut known) = (task::ids_of(task), cpu::now(), maps::find(task));
    if known.is_none() && ids.tid != 0 && state & task_state::DEAD == 0 && scope::has_listed(ids) {
        known = maps::claim(cpu, task).inspect(|thread| {
            thread.pid.set(ids.pid);
            thread.tid.set(ids.tid);
            thread.cgroup.set(0);
            thread.runtime_ns.set(runtime);
            thread.sleep.set(sleep_of(saved, with_freezer(task, state)));
            maps::clear_wakeup(thread);
            thread.off_cpu_since.set(if is_running { 0 } else { now });
        });
    }
    // SAFETY: it is plain integers.
    let mut open: OpenInterval = unsafe { core::mem::zeroed() };
    let interval = &mut open.interval;
    match known {
        _ if is_running => {
            interval.cpu = read(task, setting!(SCHEDULER_SETTINGS.layout.task_cpu));
            interval.start = cpu::of(interval.cpu).map_or(now, |it| it.scheduler.switched_at.get());
            (interval.pid, interval.tid) = (ids.pid, ids.tid);
            interval.comm = read(task, setting!(SETTINGS.layout.task_comm));
            interval.kind = interval_kind::FOREIGN_RUN;
            if let Some(thread) = known {
                (interval.kind, interval.cgroup) = (interval_kind::RUN, thread.cgroup.get());
                interval.cpu_ns = runtime.saturating_sub(thread.runtime_ns.get());
            }
        }
        Some(thread) => {
            fill_wait(interval, thread, task);
            (interval.start, interval.wakeup) = (thread.off_cpu_since.get(), thread.wakeup.get());
            // That wake-up came just before the sleep, and did not end it.
            if state & task_state::ASLEEP != 0 {
                interval.wakeup.time = 0;
            }
            open.registers = saved.for_unwinding();
            files::describe(&mut open.details, task, saved);
        }
        None => return 0,
    }
    open.interval.end = now;
    context.write(&open);
    0
}
