//! How the probes find out what a PostgreSQL process waits for.

use crate::key::{home_slot, key_of};
use crate::shared::{Mappable, Shared};

pub const BACKEND_SLOTS: u32 = 4096;

/// The top byte of a wait event.
pub mod class {
    pub const LWLOCK: u32 = 1;
    pub const LOCK: u32 = 3;
    pub const BUFFER_PIN: u32 = 4;
}

#[repr(C)]
pub struct Backend {
    pub pid: Shared<u32>,
    /// Its event, while an iterator runs that cannot read its memory.
    pub found_in: Shared<u32>,
    /// The address of its `my_wait_event_info`, which points to the current event.
    pub event_pointer: Shared<u64>,
}

// SAFETY: every field is `Shared`.
unsafe impl Mappable for Backend {}

/// The slots in which a process may be.
#[inline(always)]
pub fn slots_of(pid: u32) -> [u32; 2] {
    [pid % BACKEND_SLOTS, home_slot(key_of(pid.into(), 0), BACKEND_SLOTS)]
}

#[inline(always)]
pub fn is_lock(event: u32) -> bool {
    matches!(event >> 24, class::LWLOCK | class::LOCK | class::BUFFER_PIN)
}
