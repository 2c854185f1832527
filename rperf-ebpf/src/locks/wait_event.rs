//! What a PostgreSQL process waits for, which it writes down before each wait.

use aya_ebpf::helpers::bpf_probe_read_user;
use rperf_common::lock::postgres::{Backend, slots_of};

use super::maps::{BACKENDS, LOCK_SETTINGS};
use crate::memory::pointer;
use crate::{setting, task};

#[inline(always)]
fn backend(pid: u32) -> Option<&'static Backend> {
    let in_slot = |slot| BACKENDS.get(slot).filter(|backend| backend.pid.get() == pid);
    let [first, second] = slots_of(pid);
    in_slot(first).or_else(|| in_slot(second))
}

/// Of the running thread, whose process is `pid`. Zero for none, and in any other program.
#[inline(never)]
pub fn current(pid: u32) -> u32 {
    // A new backend is not listed yet, and has the addresses of the process that forked it.
    let parent = || pointer(task::current(), setting!(LOCK_SETTINGS.layout.task_parent));
    let Some(backend) = backend(pid).or_else(|| backend(task::ids_of(parent()).pid)) else {
        return 0;
    };
    // SAFETY: the helper checks both addresses, and any bits are a valid integer.
    unsafe {
        let event = bpf_probe_read_user(backend.event_pointer.get() as *const u64).unwrap_or(0);
        bpf_probe_read_user(event as *const u32).unwrap_or(0)
    }
}

/// The event in which user space has just found the process.
#[inline(never)]
pub fn found(pid: u32) -> u32 {
    backend(pid).map_or(0, |backend| backend.found_in.get())
}
