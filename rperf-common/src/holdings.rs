//! The lock words that the clock's probe reads with each stack, and where it looks for more.

use bytemuck::{Pod, Zeroable};

use crate::shared::{Mappable, Shared};

pub const PROCESS_SLOTS: u32 = 128;
pub const WATCHED_WORDS: usize = 32;
/// Windows onto objects that the process has just worked with.
pub const OBJECT_WINDOWS: usize = 5;
pub const OBJECT_WORDS: usize = 32;
/// The window that moves over its globals, a step at each tick.
pub const GLOBALS_WORDS: usize = 128;

/// The slots in which a process may be.
#[inline(always)]
pub fn slots_of(pid: u32) -> [u32; 2] {
    [pid % PROCESS_SLOTS, (pid / 3 + PROCESS_SLOTS / 2) % PROCESS_SLOTS]
}

/// What to read in one process. Only user space writes it. An address of zero is not read.
#[repr(C)]
pub struct Watchlist {
    pub pid: Shared<u64>,
    pub words: [Shared<u64>; WATCHED_WORDS],
    pub objects: [Shared<u64>; OBJECT_WINDOWS],
    pub globals: Shared<u64>,
    /// Their length, in windows.
    pub globals_windows: Shared<u64>,
}

// SAFETY: every field is `Shared`.
unsafe impl Mappable for Watchlist {}

/// The target's memory. Its address is zero if it was not read.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Window<const WORDS: usize> {
    pub address: u64,
    pub words: [u64; WORDS],
}

// SAFETY: it is all `u64`, and so has no padding.
unsafe impl<const WORDS: usize> Zeroable for Window<WORDS> {}
// SAFETY: as above.
unsafe impl<const WORDS: usize> Pod for Window<WORDS> {}

/// What one tick read.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Reading {
    /// Zero if the process has no watchlist. Nothing else is set then.
    pub is_set: u64,
    /// Three words reach from a Java object's header to its first field.
    pub locks: [Window<3>; WATCHED_WORDS],
    pub objects: [Window<OBJECT_WORDS>; OBJECT_WINDOWS],
    pub stack: Window<OBJECT_WORDS>,
    pub globals: Window<GLOBALS_WORDS>,
}
