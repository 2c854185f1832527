//! The threads that are asleep in a wait of user space's, however long ago it began.

use rperf_common::lock::{Family, FutexCall, FutexSleeper, futex_kind, is_futex_wait, kind};

use super::maps::LOCK_SETTINGS;
use super::probe::Probe;
use super::{file, futex, postgres, user_wait, wait_event};
use crate::cpu::SETTINGS;
use crate::memory::read;
use crate::task_iterator::TaskContext;
use crate::user_stack::SavedRegisters;
use crate::{scope, setting, task};

const TASK_INTERRUPTIBLE: u32 = 1;

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn rperf_sleepers(context: &TaskContext) -> i32 {
    let Some((thread, saved)) = context.thread() else { return 0 };
    let is_asleep =
        read::<u32>(thread, setting!(SETTINGS.layout.task_state)) & TASK_INTERRUPTIBLE != 0;
    let ids = task::ids_of(thread);
    if !is_asleep || !scope::has_listed(ids) {
        return 0;
    }
    let open = user_wait::of(thread).map(|slot| slot.wait);
    let event = match open {
        Some(wait) if wait.kind.get() & kind::POSTGRES != 0 => wait.address.get() as u32,
        _ => wait_event::found(ids.pid),
    };
    let (call, queue) = match (postgres::lock_of(event), awaited_futex(saved)) {
        (lock, Some(word)) => (lock.unwrap_or(word), futex::queue_of(&word, ids.pid).0),
        (Some(lock), None) => (lock, postgres::latch_queue(ids.pid)),
        (None, None) => match file::awaited_by(thread, saved) {
            Some(lock) => (lock, file::queue_of(&lock)),
            None => return 0,
        },
    };
    context.write(&FutexSleeper {
        call,
        registers: saved.for_unwinding(),
        comm: read(thread, setting!(SETTINGS.layout.task_comm)),
        pid: ids.pid,
        tid: ids.tid,
    });
    if setting!(LOCK_SETTINGS.earlier_waits) != 0 && open.is_none() {
        // As a function of its own it could leave a stack address in r0, which verifiers refuse.
        Probe::run(
            core::ptr::null_mut(),
            Family::Futex,
            #[inline(always)]
            |probe| user_wait::adopt(probe, thread, ids, &call, queue),
        );
    }
    0
}

#[inline(always)]
fn awaited_futex(saved: SavedRegisters) -> Option<FutexCall> {
    let is_futex = saved.system_call() as u32 == setting!(LOCK_SETTINGS.futex_call);
    let (operation, value) = (saved.argument::<1>() as u32, saved.argument::<2>() as u32);
    let kind = futex_kind(operation, value);
    (is_futex && is_futex_wait(operation)).then(|| FutexCall {
        address: saved.argument::<0>(),
        kind,
        value,
    })
}
