//! A ring buffer for each CPU, in a memory-mapped array.
//!
//! The kernel's BPF ring buffer has one lock, which all CPUs would take at each tick and context
//! switch. Here each CPU writes only to its own blocks. Its probes run with interrupts disabled, so
//! a ring has one writer at a time and needs no lock.
//!
//! A record is a word with its length, and then its bytes. It never straddles two blocks: a length
//! of zero says that the rest of the block is unused.

use crate::shared::{Mappable, Shared};

/// Room for three stack samples.
pub const BLOCK_BYTES: u64 = 32 << 10;
pub const HEADER_BYTES: u64 = 8;

#[derive(Clone, Copy)]
pub enum RingId {
    Clock,
    Intervals,
    SchedulerStacks,
}
pub const RINGS: usize = RingId::SchedulerStacks as usize + 1;

#[repr(C)]
pub struct Block(pub Shared<[u64; BLOCK_BYTES as usize / 8]>);

// SAFETY: it is `Shared`.
unsafe impl Mappable for Block {}

/// One CPU's ring. Positions count bytes, and never wrap.
#[repr(C)]
pub struct Cursor {
    /// Only the probes move it.
    pub head: Shared<u64>,
    /// Only user space moves it.
    pub tail: Shared<u64>,
    pub first_block: Shared<u32>,
    /// Zero on a CPU that was offline at the start.
    pub blocks: Shared<u32>,
}

impl Cursor {
    #[inline(always)]
    pub fn capacity(&self) -> u64 {
        u64::from(self.blocks.get()) * BLOCK_BYTES
    }

    /// The index of the block that holds a position.
    #[inline(always)]
    pub fn block_at(&self, position: u64) -> u32 {
        let within = (position / BLOCK_BYTES).checked_rem(self.blocks.get().into()).unwrap_or(0);
        self.first_block.get().wrapping_add(within as u32)
    }

    /// How many sixteenths of the ring lie between `tail` and the head.
    #[inline(always)]
    pub fn fill_from(&self, tail: u64) -> u32 {
        let used = self.head.get().wrapping_sub(tail);
        used.wrapping_mul(16).checked_div(self.capacity()).unwrap_or(0) as u32
    }
}
