//! What the lock probes and their reader agree on.

mod futex;
pub mod postgres;
mod settings;
mod tables;

pub use futex::*;
pub use settings::*;
pub use tables::*;

use crate::key::key_of;

/// The bits of a wait's kind. Those up to `MUTEX` are the kernel's own.
pub mod kind {
    pub const SPIN: u32 = 1;
    pub const READ: u32 = 2;
    pub const WRITE: u32 = 4;
    pub const RT: u32 = 8;
    pub const PERCPU: u32 = 16;
    pub const MUTEX: u32 = 32;
    /// A wait of user space's. Unless another bit says otherwise, its address is a futex.
    pub const FUTEX: u32 = 1 << 8;
    /// A futex operation without `FUTEX_PRIVATE_FLAG`.
    pub const SHARED: u32 = 1 << 9;
    /// A lock on a file. The low half of its address is that of the inode's number, and its value
    /// is the waiter's descriptor.
    pub const FILE: u32 = 1 << 10;
    /// A wait for a condition variable that was moved to its mutex.
    pub const REQUEUED: u32 = 1 << 11;
    /// Its address is that of a Java lock, and its value is the lock's class.
    pub const JAVA: u32 = 3 << 12;
    pub const JAVA_MONITOR: u32 = 1 << 12;
    /// One of the JDK's locks in `java.util.concurrent`.
    pub const JAVA_LOCK: u32 = 2 << 12;
    /// A condition, a semaphore or a program's own synchronizer, which may be a lock.
    pub const JAVA_SYNCHRONIZER: u32 = 3 << 12;
    /// Its address is PostgreSQL's number for a wait event.
    pub const POSTGRES: u32 = 1 << 14;
    /// Its address is a lock of Go's or Python's, whose waiters sleep elsewhere.
    pub const OF_RUNTIME: u32 = 1 << 15;
    /// The kinds of lock that are in no process's memory.
    pub const OF_NO_PROCESS: u32 = FILE | POSTGRES;
    /// A futex wait's command is above this bit.
    pub const COMMAND_SHIFT: u32 = 16;
}

/// Locks that are recognised by the structure around them.
pub mod embedded {
    pub const UNKNOWN: u32 = 0;
    pub const RUN_QUEUE: u32 = 1;
    pub const MMAP: u32 = 2;
    pub const SIGNALS: u32 = 3;
    pub const ZONE: u32 = 4;
    pub const LRU: u32 = 5;
    pub const FILES: u32 = 6;
}

/// The number of no helper. The loader turns a call of it into one of `bpf_get_kmem_cache`.
pub const GET_KMEM_CACHE: u32 = 0x7fff_51ab;

/// One lock, taken in one way. `pid` is zero for the kernel's.
#[inline(always)]
pub fn lock_id(address: u64, kind: u32, pid: u32) -> u64 {
    let pid = if kind & kind::OF_NO_PROCESS == 0 { pid } else { 0 };
    key_of(address, u64::from(pid) << 32 | u64::from(kind))
}
