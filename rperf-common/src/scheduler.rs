//! What the scheduler probes keep for each thread, and what they send to user space.
//!
//! A program may switch threads a million times a second, so the probes send only the intervals
//! that contain a point of a regular grid in time. Those tell exactly what every thread was doing
//! at each point, at a rate that does not depend on the rate of switches.

use bytemuck::{Pod, Zeroable};

use crate::clock::KERNEL_FRAMES;
use crate::shared::{Mappable, Shared};
use crate::user_stack::{UserRegisters, UserStack};

/// A thread is looked for in one bucket, which is one cache line.
pub const BUCKETS: u32 = 4096;
pub const BUCKET_SLOTS: usize = 8;
/// For the ways of falling asleep whose stacks user space has.
pub const SENT_SLOTS: u32 = 16_384;

/// The bits of a task's state.
pub mod task_state {
    pub const INTERRUPTIBLE: u32 = 0x1;
    pub const UNINTERRUPTIBLE: u32 = 0x2;
    pub const STOPPED: u32 = 0x4;
    pub const TRACED: u32 = 0x8;
    pub const DEAD: u32 = 0x80;
    /// Asleep without interruption, yet idle, as a kernel worker is.
    pub const NO_LOAD: u32 = 0x400;
    /// On a spinlock of a `PREEMPT_RT` kernel.
    pub const RT_LOCK: u32 = 0x1000;
    pub const FREEZABLE: u32 = 0x2000;
    /// The probes also set it for the freezer of cgroups version 2, in which the kernel does not.
    pub const FROZEN: u32 = 0x8000;
    pub const IN_KERNEL: u32 = UNINTERRUPTIBLE | RT_LOCK;
    pub const HALTED: u32 = STOPPED | TRACED | FROZEN;
    pub const ASLEEP: u32 = INTERRUPTIBLE | IN_KERNEL | HALTED | NO_LOAD;
}

pub mod interval_kind {
    /// A thread of the target ran.
    pub const RUN: u32 = 0;
    /// Any other thread ran.
    pub const FOREIGN_RUN: u32 = 1;
    /// A thread of the target was off the CPU.
    pub const WAIT: u32 = 2;
}

/// What was running where a wake-up came from.
pub mod context {
    pub const OTHER_THREAD: u32 = 0;
    pub const TARGET_THREAD: u32 = 1;
    pub const SOFTIRQ: u32 = 2;
    /// A softirq on top of a thread of the target, as when that sends to a local socket.
    pub const TARGET_SOFTIRQ: u32 = 3;
    pub const INTERRUPT: u32 = 4;
}

/// Whether there is a multiple of `1 << shift` in `(start, end]`.
#[inline(always)]
pub fn spans_grid(start: u64, end: u64, shift: u64) -> bool {
    start >> (shift & 63) != end >> (shift & 63)
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SchedulerSettings {
    /// A bit for each system call that waits for several files at once.
    pub polling_calls: [u64; 8],
    /// 0 or 1.
    pub copies_stacks: u32,
    pub layout: SchedulerLayout,
}

/// Offsets in the running kernel's structures, named after the struct and the field.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SchedulerLayout {
    pub task_runtime: u32,
    pub task_jobctl: u32,
    pub padding: u32,
    pub task_on_cpu: u32,
    pub task_cpu: u32,
    pub task_files: u32,
    pub files_table: u32,
    pub table_length: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub file_dentry: u32,
    pub file_socket: u32,
    pub dentry_name: u32,
    pub inode_mode: u32,
    pub socket_sock: u32,
    /// The connection's state is the byte after the family's two.
    pub sock_family: u32,
    pub sock_port: u32,
    pub sock_backlog: u32,
    pub unix_address: u32,
}

#[repr(C)]
pub struct SchedulerCpu {
    pub grid_shift: Shared<u64>,
    pub switched_at: Shared<u64>,
    /// When the CPU clock last sampled the target here.
    pub sampled_at: Shared<u64>,
    /// The length, and the CPU time, of the target's runs that were not sent.
    pub unsent_run_ns: Shared<u64>,
    pub unsent_cpu_ns: Shared<u64>,
    /// How often a thread of the target has left this CPU.
    pub switches: Shared<u64>,
    /// Non-zero once a PostgreSQL process was found, so that no other target pays for the reading.
    pub reads_wait_events: Shared<u64>,
}

/// The addresses of the tasks whose [`ThreadState`] has the same index.
#[repr(C)]
pub struct Bucket(pub [Shared<u64>; BUCKET_SLOTS]);

// SAFETY: it is an array of `Shared`.
unsafe impl Mappable for Bucket {}

#[repr(C, align(128))]
pub struct ThreadState {
    /// Zero while it runs.
    pub off_cpu_since: Shared<u64>,
    /// The kernel's count of its CPU time, when it last left a CPU.
    pub runtime_ns: Shared<u64>,
    pub cgroup: Shared<u64>,
    pub pid: Shared<u32>,
    pub tid: Shared<u32>,
    pub sleep: Shared<Sleep>,
    pub wakeup: Shared<Wakeup>,
}

/// In place of a system call: a wait for one of PostgreSQL's locks. Its argument is the wait event.
pub const POSTGRES_LOCK: i32 = i32::MAX;

/// Where a thread fell asleep. All zero if it left the CPU ready to run.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Sleep {
    pub ip: u64,
    pub sp: u64,
    /// The system call's first.
    pub argument: u64,
    /// Negative in a page fault.
    pub system_call: i32,
    /// Bits of `task_state`.
    pub state: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Wakeup {
    /// Zero if there was none.
    pub time: u64,
    /// When the waker's CPU was last sampled. A wait that this falls in is always sent.
    pub sampled_at: u64,
    pub comm: [u64; 2],
    pub pid: u32,
    pub tid: u32,
    /// One of `context`.
    pub context: u32,
    /// What the waker was in, for `TARGET_SOFTIRQ`.
    pub system_call: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
    /// What the kernel charged for a run.
    pub cpu_ns: u64,
    /// Zero where it is not known.
    pub cgroup: u64,
    pub comm: [u64; 2],
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    /// One of `interval_kind`.
    pub kind: u32,
    pub sleep: Sleep,
    pub wakeup: Wakeup,
}

/// A system call's further arguments, and the open file that its first one names if it names any.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CallDetails {
    pub arguments: [u64; 2],
    /// The address of the file's inode, which all who have the file open share.
    pub inode: u64,
    pub mode: u32,
    /// 1 for a socket that listens or was accepted, or for a poll in a process that has one.
    pub serves: u32,
    /// The last part of the file's path.
    pub name: [u8; 48],
}

/// Sent before the first wait with a new [`Sleep`], and now and then after that.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SleepSample {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub sleep: Sleep,
    pub details: CallDetails,
    /// Leaf first, up to the first zero. Only an uninterruptible sleep has any.
    pub kernel_frames: [u64; KERNEL_FRAMES],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SleepSampleWithStack {
    pub sample: SleepSample,
    pub user: UserStack,
}

/// What the task iterator writes for a thread: the interval that it is in now.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct OpenInterval {
    pub interval: Interval,
    pub registers: UserRegisters,
    pub details: CallDetails,
}
