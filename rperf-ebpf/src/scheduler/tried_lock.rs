//! A thread that fails to get a file's lock at once, and then sleeps for a time, waits for that lock.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::key::key_of;
use rperf_common::scheduler::{ThreadState, TriedLock};

use super::files;
use super::maps::{self, SCHEDULER_SETTINGS};
use crate::memory::read;
use crate::user_stack::SavedRegisters;
use crate::{cpu, setting, task};

const EAGAIN: i32 = -11;
/// A sleep that begins later than this after the try is taken to be for something else. It leaves
/// time for the thread to be preempted once.
const BACKS_OFF_WITHIN_NS: u64 = 20_000_000;

/// On `flock_lock_inode` and `posix_lock_inode`.
#[raw_tracepoint]
pub fn rperf_tried_lock(context: RawTracePointContext) -> i32 {
    let task = task::current();
    let Some(thread) = maps::find(task, bpf_get_current_pid_tgid() as u32) else { return 0 };
    let (inode, lock, result): (u64, u64, i32) = (context.arg(0), context.arg(1), context.arg(2));
    if result != EAGAIN && thread.tried_at.get() == 0 {
        return 0;
    }
    let start: u64 = read(lock, setting!(SCHEDULER_SETTINGS.layout.lock_start));
    let mode = read::<u32>(lock, setting!(SCHEDULER_SETTINGS.layout.lock_type)) as u8;
    let request = (key_of(inode, start << 8 | u64::from(mode)) >> 32) as u32;
    if result == EAGAIN {
        let descriptor = SavedRegisters::of_current().argument::<0>() as u32;
        let dentry = files::dentry_at(task, descriptor);
        thread.tried.set(TriedLock { dentry, request, descriptor });
        thread.tried_at.set(cpu::now());
    } else if request == thread.tried.get().request {
        thread.tried_at.set(0);
    }
    0
}

/// Asked once for each sleep, since a try explains only the first one after it.
#[inline(always)]
pub fn is_backing_off(thread: &ThreadState, call: i32, now: u64) -> bool {
    let tried_at = thread.tried_at.get();
    if tried_at == 0 {
        return false;
    }
    thread.tried_at.set(0);
    now.wrapping_sub(tried_at) < BACKS_OFF_WITHIN_NS
        && (0..4).any(|index| call == setting!(SCHEDULER_SETTINGS.timer_calls[index]))
}
