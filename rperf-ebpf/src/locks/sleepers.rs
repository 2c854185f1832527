//! The threads that are asleep in a futex wait, however long ago it began.

use rperf_common::lock::{Family, FutexCall, FutexSleeper, futex_kind, is_futex_wait};

use super::futex;
use super::maps::LOCK_SETTINGS;
use super::probe::Probe;
use crate::cpu::SETTINGS;
use crate::memory::read;
use crate::task_iterator::TaskContext;
use crate::{scope, setting, task};

const TASK_INTERRUPTIBLE: u32 = 1;

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn rperf_sleepers(context: &TaskContext) -> i32 {
    let Some((thread, saved)) = context.thread() else { return 0 };
    let is_asleep =
        read::<u32>(thread, setting!(SETTINGS.layout.task_state)) & TASK_INTERRUPTIBLE != 0;
    let is_futex = saved.system_call() as u32 == setting!(LOCK_SETTINGS.futex_call);
    let operation = saved.argument::<1>() as u32;
    if !is_asleep || !is_futex || !is_futex_wait(operation) {
        return 0;
    }
    let ids = task::ids_of(thread);
    if !scope::has_listed(ids) {
        return 0;
    }
    let value = saved.argument::<2>() as u32;
    let call =
        FutexCall { address: saved.argument::<0>(), kind: futex_kind(operation, value), value };
    if setting!(LOCK_SETTINGS.earlier_waits) != 0 {
        Probe::run(core::ptr::null_mut(), Family::Futex, |probe| {
            futex::adopt(probe, thread, ids, &call)
        });
    }
    context.write(&FutexSleeper {
        call,
        registers: saved.for_unwinding(),
        comm: read(thread, setting!(SETTINGS.layout.task_comm)),
        pid: ids.pid,
        tid: ids.tid,
    });
    0
}
