//! What is fixed when the probes are loaded, and is the same for all of them.

use bytemuck::{Pod, Zeroable};

pub mod scope {
    pub const SYSTEM: u32 = 0;
    /// The processes whose bit is set in `MEMBERS`.
    pub const PROCESSES: u32 = 1;
    /// The threads whose bit is set in `MEMBERS`.
    pub const THREADS: u32 = 2;
    pub const CGROUPS: u32 = 3;
}

pub const MOST_CGROUPS: u32 = 16;
/// `MEMBERS` has a bit for each of the kernel's 2^22 possible ids.
pub const MEMBER_WORDS: u32 = (1 << 22) / 64;
/// The offset of a field that this kernel does not have.
pub const ABSENT: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    /// One of `scope`.
    pub scope: u32,
    pub cgroups: u32,
    /// 0 or 1.
    pub verbose: u32,
    /// User stacks that a CPU may copy for one purpose in a window, before it starts to sample.
    pub user_allowance: u32,
    pub layout: Layout,
    pub registers: RegisterOffsets,
}

/// Offsets in the running kernel's structures, named after the struct and the field.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Layout {
    pub task_comm: u32,
    pub task_state: u32,
    pub task_thread_pointer: u32,
    pub task_cfs_rq: u32,
    pub task_preempt_count: u32,
    /// From a CPU's run queue to its preemption count, where that is not in the task; signed.
    pub rq_to_preempt_count: u32,
    pub interrupt_mask: u32,
    pub cfs_rq_rq: u32,
    pub rq_cpu: u32,
}

/// Offsets in `pt_regs`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RegisterOffsets {
    pub ip: u32,
    pub sp: u32,
    pub fp: u32,
    pub lr: u32,
    pub system_call: u32,
    pub arguments: [u32; 3],
}
