//! What the scheduler probes keep for each thread, and what they send to user space.
//!
//! They send the runs and waits that touch one of the [`crate::windows`], each of them whole.

use bytemuck::{Pod, Zeroable};

use crate::clock::KERNEL_FRAMES;
use crate::shared::{Mappable, Shared};
use crate::user_stack::{UserRegisters, UserStack};

/// A thread is looked for in one bucket, which is one cache line. Ids are mostly consecutive, so
/// the buckets fill evenly.
pub const BUCKETS: u32 = 4096;
pub const IDS_IN_BUCKET: usize = 16;
pub const BUCKET_SLOTS: usize = 8;
pub const RECENT_SLOTS: usize = 64;
/// The shift of a grid that has no points.
pub const NO_GRID: u32 = 63;
/// For the ways of falling asleep, and of waking a thread, whose stacks user space has.
pub const SENT_SLOTS: u32 = 16_384;
/// The flag of a task that is one of the kernel's own threads.
pub const PF_KTHREAD: u32 = 0x0020_0000;
pub const PF_EXITING: u32 = 0x4;

/// The bits of a task's state.
pub mod task_state {
    pub const INTERRUPTIBLE: u32 = 0x1;
    pub const UNINTERRUPTIBLE: u32 = 0x2;
    pub const STOPPED: u32 = 0x4;
    pub const TRACED: u32 = 0x8;
    /// A kernel thread of a CPU that is offline.
    pub const PARKED: u32 = 0x40;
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
    pub const ASLEEP: u32 = INTERRUPTIBLE | IN_KERNEL | HALTED | NO_LOAD | PARKED;
}

pub mod interval_kind {
    /// A thread of the target ran.
    pub const RUN: u32 = 0;
    /// Any other thread ran.
    pub const FOREIGN_RUN: u32 = 1;
    /// A thread of the target was off the CPU.
    pub const WAIT: u32 = 2;
}

/// The bits that tell where a wake-up came from.
pub mod context {
    pub const HARD_INTERRUPT: u32 = 1;
    pub const SOFTIRQ: u32 = 1 << 1;
    /// Of the running thread, which an interrupt may have landed on.
    pub const KERNEL_THREAD: u32 = 1 << 2;
    pub const TARGET: u32 = 1 << 3;
    /// The running thread has just made the woken one.
    pub const FORK: u32 = 1 << 4;
    /// The callback of an hrtimer, or of the timer wheel, is running.
    pub const TIMER: u32 = 1 << 5;
    /// The CPU is receiving packets.
    pub const RECEIVING: u32 = 1 << 6;
    /// They come from the CPU's backlog, as those of the loopback device and of a veth pair do.
    pub const BACKLOG: u32 = 1 << 7;
    /// An eventfd is being signalled, as at the completion of asynchronous I/O.
    pub const EVENTFD: u32 = 1 << 8;
    /// The woken thread had told the scheduler that it waits for I/O.
    pub const IO_WAIT: u32 = 1 << 9;
    /// In place of `RECEIVING` for any softirq, where the kernel does not tell.
    pub const MAY_BE_RECEIVING: u32 = 1 << 10;
}

/// Whether there is a multiple of `1 << shift` in `(start, end]`.
#[inline(always)]
pub fn spans_grid(start: u64, end: u64, shift: u64) -> bool {
    start >> (shift & 63) != end >> (shift & 63)
}

/// What a [`Sleep`]'s argument is, where it is not the system call's first.
pub mod subject {
    pub const FIRST_ARGUMENT: u32 = 0;
    /// The only `struct pollfd` of a poll.
    pub const POLLED_FILE: u32 = 1;
    /// The descriptor of the file whose lock the thread had just tried in vain.
    pub const TRIED_LOCK: u32 = 2;
    /// Nothing: the thread does not sleep, but wakes another.
    pub const WAKEUP: u32 = 3;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SchedulerSettings {
    /// The numbers of `poll` and `ppoll`.
    pub poll_calls: [i32; 2],
    /// Those of the calls that a thread may wait for a time with.
    pub timer_calls: [i32; 4],
    /// 0 or 1.
    pub copies_stacks: u32,
    pub layout: SchedulerLayout,
    pub wakers: WakerLayout,
}

/// Offsets in the running kernel's structures, named after the struct and the field.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SchedulerLayout {
    pub task_runtime: u32,
    pub task_jobctl: u32,
    pub task_flags: u32,
    pub task_restart: u32,
    pub task_mm: u32,
    /// `end_code` follows it.
    pub mm_start_code: u32,
    pub lock_start: u32,
    pub lock_type: u32,
    pub task_on_cpu: u32,
    pub task_cpu: u32,
    pub task_files: u32,
    pub files_table: u32,
    pub table_length: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub file_dentry: u32,
    pub file_socket: u32,
    pub dentry_inode: u32,
    pub dentry_name: u32,
    pub inode_mode: u32,
    pub socket_sock: u32,
    /// The connection's state is the byte after the family's two.
    pub sock_family: u32,
    /// In bits: the two flags that say that the program bound its address and its port.
    pub sock_bind_locks: u32,
    pub sock_backlog: u32,
    pub unix_address: u32,
    pub unix_peer: u32,
    pub address_users: u32,
}

/// Where the kernel shows what an interrupt is doing. Per-CPU variables are given by their signed
/// distance from the run queue. Any may be `ABSENT`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct WakerLayout {
    /// In the first of the hrtimers' clock bases: four that expire in an interrupt, then four
    /// that expire in a softirq.
    pub running_hrtimer: u32,
    pub hrtimer_base_size: u32,
    /// In the first of the timer wheel's bases.
    pub running_timer: u32,
    pub timer_base_size: u32,
    pub timer_bases: u32,
    pub in_net_rx_action: u32,
    pub backlog_state: u32,
    /// These two are in a task, and count bits.
    pub in_iowait_bit: u32,
    pub in_eventfd_bit: u32,
}

#[repr(C)]
pub struct SchedulerCpu {
    /// Of the windows.
    pub level: Shared<u64>,
    /// An interval that contains a point of this grid is sent even if it touches no window.
    pub grid_shift: Shared<u64>,
    /// One more than `level` was when the probes last looked, and its windows.
    pub known_level: Shared<u64>,
    pub period_shift: Shared<u64>,
    pub half_width_ns: Shared<u64>,
    pub switched_at: Shared<u64>,
    /// The index of the running thread's state, if it had one as it got the CPU.
    pub running_slot: Shared<u64>,
    /// The same for threads that were here lately, by a hash of their task's address.
    pub recent_slots: [Shared<u32>; RECENT_SLOTS],
    /// How many threads were given a state here, less those whose state was freed here. It wraps.
    pub threads: Shared<u64>,
    /// The length, and the CPU time, of the target's runs that were not sent.
    pub unsent_run_ns: Shared<u64>,
    pub unsent_cpu_ns: Shared<u64>,
    /// How often a thread of the target has left this CPU.
    pub switches: Shared<u64>,
    /// Non-zero once a PostgreSQL process was found, so that no other target pays for the reading.
    pub reads_wait_events: Shared<u64>,
}

/// The kernel's ids of the threads whose [`ThreadState`] has the same index.
#[repr(C)]
pub struct IdBucket(pub [Shared<u32>; IDS_IN_BUCKET]);

// SAFETY: it is an array of `Shared`.
unsafe impl Mappable for IdBucket {}

/// A cache line of a table's keys, where those are addresses.
#[repr(C)]
pub struct Bucket(pub [Shared<u64>; BUCKET_SLOTS]);

// SAFETY: it is an array of `Shared`.
unsafe impl Mappable for Bucket {}

#[repr(C, align(64))]
pub struct ThreadState {
    /// The address of its task, since `exec` can hand a thread another's id.
    pub task: Shared<u64>,
    /// Zero while it runs.
    pub off_cpu_since: Shared<u64>,
    /// The kernel's count of its CPU time, when it last left a CPU, and when it became known.
    pub runtime_ns: Shared<u64>,
    pub first_runtime_ns: Shared<u64>,
    pub cgroup: Shared<u64>,
    pub pid: Shared<u32>,
    pub tid: Shared<u32>,
    /// Non-zero once user space has heard of it, and so must hear of its end.
    pub was_sent: Shared<u64>,
    /// When it last failed to get a file's lock without waiting. Zero after its next sleep.
    pub tried_at: Shared<u64>,
    pub sleep: Shared<Sleep>,
    pub wakeup: Shared<Wakeup>,
    pub tried: Shared<TriedLock>,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TriedLock {
    /// The file may be closed before the thread sleeps, so this is not found by its descriptor.
    pub dentry: u64,
    /// A hash of the inode, the range and the type.
    pub request: u32,
    pub descriptor: u32,
}

/// Where a thread entered the kernel. Equal places are taken to have equal stacks.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Place {
    pub ip: u64,
    pub sp: u64,
    /// A hash of the program's return addresses near the top of the stack, or zero.
    pub callers: u32,
    /// Negative in a page fault.
    pub system_call: i32,
}

/// Where a thread fell asleep. All zero if it left the CPU ready to run.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Sleep {
    pub place: Place,
    pub argument: u64,
    /// One of `subject`.
    pub subject: u32,
    /// Bits of `task_state`.
    pub state: u32,
    /// Bits of `lock::kind`, if a runtime has named the lock that this sleep is for. `argument` is
    /// then that lock.
    pub lock_kind: u32,
    /// A Java lock's class.
    pub lock_class: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Wakeup {
    /// Zero if there was none.
    pub time: u64,
    pub comm: [u64; 2],
    /// The waker's. Only the system call is set where its stack was not wanted.
    pub place: Place,
    pub pid: u32,
    pub tid: u32,
    /// Bits of `context`.
    pub context: u64,
}

/// All of a run's record, and the start of a wait's.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    /// What the kernel charged for a run.
    pub cpu_ns: u64,
    /// What it has charged the thread since that became known.
    pub total_cpu_ns: u64,
    /// Zero where it is not known.
    pub cgroup: u64,
    pub comm: [u64; 2],
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    /// One of `interval_kind`.
    pub kind: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Interval {
    pub span: Span,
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
    /// 1 for a socket that listens or was accepted.
    pub serves: u32,
    /// The first arguments that the kernel has kept for a restart of the call.
    pub restart: u64,
    pub restart_value: u32,
    pub task_flags: u32,
    /// The last part of the file's path.
    pub name: [u8; 48],
}

/// Sent before the first wait with a new [`Sleep`] or waker's [`Place`], and now and then after that.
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
