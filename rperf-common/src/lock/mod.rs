//! What the lock probes and their reader agree on.

mod futex;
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
    pub const FUTEX: u32 = 1 << 8;
    /// A futex operation without `FUTEX_PRIVATE_FLAG`.
    pub const SHARED: u32 = 1 << 9;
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

/// One lock, taken in one way. `pid` is zero for the kernel's.
#[inline(always)]
pub fn lock_id(address: u64, kind: u32, pid: u32) -> u64 {
    key_of(address, u64::from(pid) << 32 | u64::from(kind))
}
