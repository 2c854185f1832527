//! What the futex probes send to user space, and what it tells them in return.

use bytemuck::{Pod, Zeroable};

use crate::key::key_of;
use crate::shared::{Mappable, Shared};
use crate::user_stack::{UserRegisters, UserStack};

/// The futex commands that locks use.
pub mod command {
    pub const WAIT: u32 = 0;
    pub const WAKE: u32 = 1;
    pub const REQUEUE: u32 = 3;
    pub const LOCK_PI: u32 = 6;
    pub const UNLOCK_PI: u32 = 7;
    pub const WAIT_BITSET: u32 = 9;
    pub const WAKE_BITSET: u32 = 10;
    pub const WAIT_REQUEUE_PI: u32 = 11;
    pub const LOCK_PI2: u32 = 13;
}

const PRIVATE_FLAG: u32 = 128;
/// In the futex of a robust or priority-inheriting mutex, and of musl's.
pub const HAS_WAITERS: u32 = 1 << 31;

#[inline(always)]
pub fn futex_command(operation: u32) -> u32 {
    operation & (PRIVATE_FLAG - 1)
}

#[inline(always)]
pub fn is_futex_wait(operation: u32) -> bool {
    use command::*;
    matches!(futex_command(operation), WAIT | WAIT_BITSET | LOCK_PI | LOCK_PI2 | WAIT_REQUEUE_PI)
}

/// glibc's readers and writers sleep on one word, and only readers expect an odd value in it.
#[inline(always)]
pub fn futex_kind(operation: u32, value: u32) -> u32 {
    use super::kind::{COMMAND_SHIFT, FUTEX, READ, SHARED};
    let shared = if operation & PRIVATE_FLAG == 0 { SHARED } else { 0 };
    // A robust mutex is always shared, and its word has its owner's id.
    let is_robust = (value / HAS_WAITERS) & (shared / SHARED);
    FUTEX | shared | ((value & 1 & !is_robust) * READ) | futex_command(operation) << COMMAND_SHIFT
}

/// The queue of a private futex. A shared one has a `pid` of zero until it has an [`Alias`], so
/// that forked processes, which map it at one address, meet in one queue.
#[inline(always)]
pub fn queue_key(address: u64, pid: u32) -> u64 {
    key_of(address, pid.into())
}

/// `KNOWN` holds the ids of the futexes that user space has classified, or has a stack of.
pub const KNOWN_SLOTS: u32 = 16_384;
/// Set in a known id whose primitive is no lock. Its stacks have budgets of their own.
pub const KNOWN_IDLE: u64 = 1;
pub const ALIAS_SLOTS: u32 = 4096;
pub const WAKEUP_SLOTS: u32 = 8192;
pub const REQUEUE_SLOTS: u32 = 1024;

/// When a thread's last wait for something other than a plain lock ended.
#[repr(C)]
pub struct Wakeup {
    pub task: Shared<u64>,
    pub time_ns: Shared<u64>,
    /// The id of what it waited for.
    pub lock: Shared<u64>,
}

/// A sleeper that the kernel has moved from a futex of its own to a mutex.
#[repr(C)]
pub struct Requeue {
    pub from_queue: Shared<u64>,
    pub to_address: Shared<u64>,
    pub time_ns: Shared<u64>,
    /// When its condition was signalled, and so its wait for the mutex began.
    pub signalled_ns: Shared<u64>,
}

/// Leads from a process's own address for a shared futex to the queue of all who map it.
#[repr(C)]
pub struct Alias {
    pub own_key: Shared<u64>,
    pub shared_key: Shared<u64>,
}

// SAFETY: both fields are `Shared`.
unsafe impl Mappable for Alias {}

/// A futex, and what a call does with it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FutexCall {
    pub address: u64,
    pub kind: u32,
    /// What a wait expects in the futex, or how many threads a wake is for.
    pub value: u32,
}

/// A thread that was found asleep in a wait.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FutexSleeper {
    pub call: FutexCall,
    pub registers: UserRegisters,
    pub comm: [u64; 2],
    pub pid: u32,
    pub tid: u32,
}

/// The stack of a thread that waits for a futex, or wakes one.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FutexSample {
    pub call: FutexCall,
    pub lock: u64,
    /// The waits and the time that this sample stands for.
    pub waits: u64,
    pub waited_ns: u64,
    /// How long before this wait or wake the thread's last [`Wakeup`] was.
    pub awake_ns: u64,
    /// For a wake, the `lock` of that `Wakeup`.
    pub last_lock: u64,
    /// Zero unless cgroups are told apart.
    pub cgroup: u64,
    pub role: u32,
    pub is_exact: u32,
    pub stack: UserStack,
}
