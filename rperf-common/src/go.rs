//! What the uprobes on Go's semaphores send to user space.

use bytemuck::{Pod, Zeroable};

pub const MOST_FRAMES: usize = 32;

/// Offsets in `pt_regs` of the registers in which Go passes its first three arguments, and of the one
/// in which it keeps the running goroutine.
pub type GoArguments = [u32; 4];

/// A goroutine goes to sleep on a semaphore, or wakes one that sleeps.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SemaphoreEvent {
    pub time_ns: u64,
    /// The sleeper's `sudog`, which it has to itself while it sleeps.
    pub sleeper: u64,
    /// Zero for a wake-up.
    pub semaphore: u64,
    /// The one that runs.
    pub goroutine: u64,
    pub cgroup: u64,
    pub pid: u32,
    pub tid: u32,
    pub comm: [u64; 2],
    /// The running goroutine's return addresses, up to the first zero.
    pub callers: [u64; MOST_FRAMES],
}
