//! The tables that the probes fill. They are memory-mapped arrays, claimed slot by slot with
//! compare-and-swap: a kernel hash map has spinlocks of its own, which a probe on spinlocks can
//! be called under.
//!
//! Locks, sites and stacks come in two generations. The probes fill one while user space reads
//! and clears the other.

use crate::histogram::BUCKETS;
use crate::shared::{Mappable, Shared};

pub const SITE_SLOTS: u32 = 4096;
pub const STACK_SLOTS: u32 = 1024;
pub const WAIT_SLOTS: u32 = 32_768;
pub const QUEUE_SLOTS: u32 = 16_384;
pub const MOST_FRAMES: usize = 64;
pub const HOT_LOCKS: usize = 4;
pub const NESTED_SPINS: usize = 8;

/// In place of a thread id.
pub const SEVERAL_THREADS: u32 = u32::MAX - 1;

/// How a futex wait came to be open.
pub mod origin {
    pub const SEEN: u32 = 0;
    /// The thread was found asleep, so it has waited since before the wait's start.
    pub const FOUND: u32 = 1;
    /// The kernel refused a priority-inheriting lock that would close a cycle. glibc then sleeps
    /// for ever, on a word of its own.
    pub const REFUSED: u32 = 2;
}

pub mod role {
    pub const WAITER: u32 = 0;
    pub const HOLDER: u32 = 1;
    /// A stack that is taken to tell what a futex is, and carries no time.
    pub const INTRODUCTION: u32 = 2;
}

/// Families of programs that can interrupt each other on a CPU.
#[derive(Clone, Copy)]
pub enum Family {
    Contention,
    Futex,
    Acquisition,
}

/// The exact figures of a lock.
#[repr(C)]
pub struct Tally {
    pub count: Shared<u64>,
    pub total_ns: Shared<u64>,
    pub longest_ns: Shared<u64>,
    /// Inverted, so that a cleared tally needs no first value.
    pub not_shortest_ns: Shared<u64>,
    pub spin_ns: Shared<u64>,
    /// The time of the waits for which a holder was looked for.
    pub followed_ns: Shared<u64>,
    pub failed: Shared<u64>,
    pub at_once: Shared<u64>,
    pub timed_out: Shared<u64>,
    /// Cycles and instructions.
    pub burnt: [Shared<u64>; 2],
    pub acquired: Shared<u64>,
    pub holds: Shared<u64>,
    pub held_ns: Shared<u64>,
    pub longest_hold_ns: Shared<u64>,
    pub buckets: [Shared<u32>; BUCKETS],
}

/// A lock; or one thread's or cgroup's part of it, when those are told apart.
#[repr(C, align(64))]
pub struct LockSlot {
    pub key: Shared<u64>,
    pub address: Shared<u64>,
    pub cgroup: Shared<u64>,
    /// A stack's key for a kernel lock; the instruction pointer for a futex.
    pub first_caller: Shared<u64>,
    pub comm: Shared<[u64; 2]>,
    pub kind: Shared<u32>,
    pub pid: Shared<u32>,
    pub tid: Shared<u32>,
    /// One of `embedded` for a kernel lock; the awaited value for a futex.
    pub detail: Shared<u32>,
    /// The name of the slab cache that a kernel lock is in, or zeros.
    pub slab_cache: Shared<[u64; 4]>,
    pub tally: Tally,
}

/// The time that one stack and thread name waited for a lock, or made others wait.
#[repr(C)]
pub struct SiteSlot {
    pub key: Shared<u64>,
    pub lock: Shared<u64>,
    pub stack: Shared<u64>,
    pub comm: Shared<[u64; 2]>,
    pub role: Shared<u32>,
    pub tid: Shared<u32>,
    /// Waits and nanoseconds that were certain to be taken.
    pub exact: [Shared<u64>; 2],
    /// Waits and nanoseconds that the sampled ones stand for.
    pub estimated: [Shared<u64>; 2],
}

#[repr(C)]
pub struct StackSlot {
    pub key: Shared<u64>,
    /// Ends at the first zero.
    pub frames: [Shared<u64>; MOST_FRAMES],
}

/// A wait that has begun. A hold borrows one, and keeps its start in `spin_start_ns`.
#[repr(C)]
pub struct Wait {
    /// Zero unless this is an open wait.
    pub start_ns: Shared<u64>,
    pub address: Shared<u64>,
    pub kind: Shared<u32>,
    /// The slot of the queue that it joined, plus one.
    pub queue: Shared<u32>,
    pub pid: Shared<u32>,
    pub tid: Shared<u32>,
    pub owner_tid: Shared<u32>,
    pub futex_value: Shared<u32>,
    /// One of `origin`.
    pub origin: Shared<u32>,
    pub padding: Shared<u32>,
    /// When its system call timed out, if the thread is expected to make another. Otherwise zero.
    pub timed_out_ns: Shared<u64>,
    pub owner_comm: Shared<[u64; 2]>,
    /// Zero while it does not spin.
    pub spin_start_ns: Shared<u64>,
    pub spin_ns: Shared<u64>,
    pub counters_at_spin: [Shared<u64>; 2],
    pub burnt: [Shared<u64>; 2],
}

/// The threads that are waiting for one lock now: readers in one lane, the rest in the other.
#[repr(C, align(64))]
pub struct Queue {
    pub key: Shared<u64>,
    pub lanes: [Lane; 2],
    /// Waiting that has ended before its release was seen, as it can for a file's lock.
    pub unblamed_ns: Shared<u64>,
}

#[repr(C)]
pub struct Lane {
    pub lock: Shared<u64>,
    /// The number of waiters in the low 16 bits. Above them, the sum of the times since which
    /// nobody has been blamed for each; one word, so that both change at once.
    pub waiting: Shared<u64>,
    pub released_ns: Shared<u64>,
}

/// A CPU's own tallies of the locks that it waits for most, which spare it the shared ones.
#[repr(C)]
pub struct HotLocks {
    pub keys: [Shared<u64>; HOT_LOCKS],
    pub tallies: [Tally; HOT_LOCKS],
}

/// What the lock probes keep for each CPU.
#[repr(C)]
pub struct LockCpu {
    pub generation: Shared<u32>,
    pub spin_depth: Shared<u32>,
    /// For each `Family`, one more than the generation that it is writing to; zero when idle.
    pub busy: [Shared<u32>; 4],
    /// The lock of a spinning wait that is not measured, so that its end is not looked for.
    pub ignored_spin: Shared<u64>,
    pub spins: [Wait; NESTED_SPINS],
    /// For each `Family`, room to walk a stack.
    pub frames: [[Shared<u64>; MOST_FRAMES]; 3],
    pub hot: [HotLocks; 2],
}

macro_rules! mappable {
    ($($table:ty),*) => {$(
        // SAFETY: every field, above, is `Shared` or made of them.
        unsafe impl Mappable for $table {}
    )*};
}
mappable!(Tally, LockSlot, SiteSlot, StackSlot, Wait);
