//! Tasks, numbered as the user of rperf sees them.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, generated::bpf_get_current_task};
use rperf_common::pid_namespace::PidNamespace;

use crate::memory::{pointer, read};
use crate::setting;

/// How deeply rperf's own namespace may be nested.
const DEEPEST_NAMESPACE: u32 = 8;

#[unsafe(no_mangle)]
static PID_NAMESPACE: PidNamespace = PidNamespace {
    inode: 0,
    task_pid: 0,
    task_tgid: 0,
    task_leader: 0,
    task_thread_pid: 0,
    pid_level: 0,
    pid_numbers: 0,
    upid_size: 0,
    upid_namespace: 0,
    namespace_inode: 0,
};

/// Both are zero for an idle task, and for a task outside rperf's namespace.
#[derive(Clone, Copy)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

/// The address of the running task's `task_struct`.
#[inline(always)]
pub fn current() -> u64 {
    // SAFETY: the helper takes no arguments and cannot fail.
    unsafe { bpf_get_current_task() }
}

/// The id that the kernel knows a task by, which is zero only for an idle task.
#[inline(always)]
pub fn kernel_id_of(task: u64) -> u32 {
    read(task, setting!(PID_NAMESPACE.task_pid))
}

#[inline(always)]
pub fn current_ids() -> Ids {
    if setting!(PID_NAMESPACE.inode) != 0 {
        return ids_of(current());
    }
    let both = bpf_get_current_pid_tgid();
    Ids { pid: (both >> 32) as u32, tid: both as u32 }
}

#[inline(always)]
pub fn ids_of(task: u64) -> Ids {
    if setting!(PID_NAMESPACE.inode) == 0 {
        let pid = read(task, setting!(PID_NAMESPACE.task_tgid));
        return Ids { pid, tid: read(task, setting!(PID_NAMESPACE.task_pid)) };
    }
    let leader = pointer(task, setting!(PID_NAMESPACE.task_leader));
    Ids { pid: number_in_namespace(leader), tid: number_in_namespace(task) }
}

#[inline(never)]
fn number_in_namespace(task: u64) -> u32 {
    let pid = pointer(task, setting!(PID_NAMESPACE.task_thread_pid));
    let deepest: u32 = read(pid, setting!(PID_NAMESPACE.pid_level));
    let mut number = pid.wrapping_add(setting!(PID_NAMESPACE.pid_numbers).into());
    // Older verifiers follow a loop only if its bound is a constant.
    for level in 0..DEEPEST_NAMESPACE {
        if level >= core::hint::black_box(deepest) {
            break;
        }
        number = number.wrapping_add(setting!(PID_NAMESPACE.upid_size).into());
        let namespace = pointer(number, setting!(PID_NAMESPACE.upid_namespace));
        if read::<u32>(namespace, setting!(PID_NAMESPACE.namespace_inode))
            == setting!(PID_NAMESPACE.inode)
        {
            return read(number, 0);
        }
    }
    0
}
