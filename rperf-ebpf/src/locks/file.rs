//! Locks on files, of `flock` and of `fcntl`. The kernel has a tracepoint for each attempt to take
//! or release one.

use core::ptr::null_mut;

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::key::key_of;
use rperf_common::lock::{Family, FutexCall, kind};

use super::maps::LOCK_SETTINGS;
use super::probe::Probe;
use super::waits::Slot;
use super::{queue, user_wait};
use crate::cpu::now;
use crate::memory::{pointer, read};
use crate::user_stack::SavedRegisters;
use crate::{scope, setting, task};

const F_UNLCK: u8 = 2;
const F_SETLKW: u32 = 7;
const F_OFD_SETLKW: u32 = 38;
/// The result of an attempt after which the thread sleeps.
const DEFERRED: i32 = 1;
const EINTR: i32 = -4;
const LAST_SIGNAL: u64 = 64;

#[inline(always)]
fn lock_on(inode: u64, descriptor: u32) -> FutexCall {
    let number: u32 = read(inode, setting!(LOCK_SETTINGS.layout.inode_number));
    let address = key_of(inode, 0) & !u64::from(u32::MAX) | u64::from(number);
    FutexCall { address, kind: kind::FUTEX | kind::FILE, value: descriptor }
}

/// The lock that a sleeping thread waits for, if that is a file's.
#[inline(always)]
pub fn awaited_by(thread: u64, saved: SavedRegisters) -> Option<FutexCall> {
    let (call, descriptor) = (saved.system_call() as u32, saved.argument::<0>() as u32);
    let is_waiting = call == setting!(LOCK_SETTINGS.flock_call)
        || (call == setting!(LOCK_SETTINGS.fcntl_call)
            && matches!(saved.argument::<1>() as u32, F_SETLKW | F_OFD_SETLKW));
    is_waiting.then(|| {
        let files = pointer(thread, setting!(LOCK_SETTINGS.layout.task_files));
        let table = pointer(files, setting!(LOCK_SETTINGS.layout.files_table));
        let open = pointer(table, setting!(LOCK_SETTINGS.layout.fdtable_files));
        let file = pointer(open.wrapping_add(8 * u64::from(descriptor)), 0);
        lock_on(pointer(file, setting!(LOCK_SETTINGS.layout.file_inode)), descriptor)
    })
}

/// On `flock_lock_inode` and `posix_lock_inode`. Also on `signal_deliver`, whose first argument is
/// a signal and no inode, since a wait that is interrupted has no event of its own.
#[raw_tracepoint]
pub fn rperf_file_lock(context: RawTracePointContext) -> i32 {
    if !scope::has_current() {
        return 0;
    }
    let (inode, request): (u64, u64) = (context.arg(0), context.arg(1));
    let result: i32 = context.arg(2);
    let result = if inode <= LAST_SIGNAL { EINTR } else { result };
    match user_wait::current().filter(|slot| slot.wait.kind.get() & kind::FILE != 0) {
        // Woken with others, of whom one was quicker.
        Some(_) if result == DEFERRED => {}
        Some(slot) => end(&slot, result),
        None if result == DEFERRED => begin(inode),
        None if inode > LAST_SIGNAL => release(inode, request),
        None => {}
    }
    0
}

#[inline(always)]
fn requested(inode: u64) -> FutexCall {
    lock_on(inode, SavedRegisters::of_current().argument::<0>() as u32)
}

#[inline(never)]
fn begin(inode: u64) {
    Probe::run(null_mut(), Family::Futex, |probe| {
        let call = requested(inode);
        user_wait::drop_current();
        user_wait::begin(probe, task::current_ids(), &call, queue_of(&call));
    });
}

#[inline(never)]
fn end(slot: &Slot, result: i32) {
    // The tracepoint of a release comes after its wake-up, so this thread may be first.
    queue::keep_unblamed(slot.wait, now());
    Probe::run(null_mut(), Family::Futex, |probe| user_wait::end(probe, *slot, result.into()));
}

#[inline(never)]
fn release(inode: u64, request: u64) {
    if read::<u32>(request, setting!(LOCK_SETTINGS.layout.file_lock_type)) as u8 == F_UNLCK
        && let call = requested(inode)
        && let Some(queue) = queue::find(queue_of(&call))
    {
        Probe::run(null_mut(), Family::Futex, |probe| user_wait::wake(probe, &call, queue));
    }
}

#[inline(always)]
pub fn queue_of(call: &FutexCall) -> u64 {
    key_of(call.address, u64::MAX - 2)
}
