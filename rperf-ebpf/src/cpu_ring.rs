//! Writes records to this CPU's own ring, whose format is in `rperf_common::cpu_ring`.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::maps::{Array, RingBuf};
use rperf_common::cpu::Cpu;
use rperf_common::cpu_ring::*;

use crate::atomic::Atomic;
use crate::opaque::hidden;

/// Only for programs that run with interrupts disabled.
#[derive(Clone, Copy)]
pub struct CpuRing<'a> {
    cpu: &'a Cpu,
    cursor: &'a Cursor,
    blocks: &'static Array<Block>,
    /// Wakes the reader, who mostly comes by its own clock.
    bell: &'static RingBuf,
}

/// A record that the reader does not see until it is submitted.
pub struct Entry<'a> {
    ring: CpuRing<'a>,
    /// With its header, and the end of a block that it skipped.
    bytes: u64,
}

impl<'a> CpuRing<'a> {
    #[inline(always)]
    pub fn new(
        cpu: &'a Cpu,
        id: RingId,
        blocks: &'static Array<Block>,
        bell: &'static RingBuf,
    ) -> Self {
        Self { cpu, cursor: &cpu.rings[id as usize], blocks, bell }
    }

    /// Room for a record of plain integers, with whatever was there before. `None` if it is full.
    #[inline(always)]
    pub fn reserve<T: Copy>(self) -> Option<(&'a mut T, Entry<'a>)> {
        let length = size_of::<T>() as u64;
        let last_offset = BLOCK_BYTES - HEADER_BYTES - length;
        let head = self.cursor.head.get();
        let is_past = last_offset.wrapping_sub(head % BLOCK_BYTES) >> 63;
        let skipped = (BLOCK_BYTES - head % BLOCK_BYTES) * hidden(self.cpu, is_past);
        let bytes = skipped + HEADER_BYTES + length;
        if (head + bytes).wrapping_sub(self.cursor.tail.get()) > self.cursor.capacity() {
            return None;
        }
        // SAFETY: both offsets are aligned and leave room in the block, which the verifier checks.
        // The reader keeps out of all that lies past the head.
        unsafe {
            self.word_at(head, BLOCK_BYTES - HEADER_BYTES)?.write_volatile(0);
            let header = self.word_at(head + skipped, last_offset)?;
            header.write_volatile(length);
            Some((&mut *header.add(1).cast(), Entry { ring: self, bytes }))
        }
    }

    #[inline(always)]
    fn word_at(self, position: u64, last_offset: u64) -> Option<*mut u64> {
        let block = self.blocks.get_ptr_mut(self.cursor.block_at(position))?;
        let offset = hidden(self.cpu, position) & (BLOCK_BYTES - 8);
        (offset <= last_offset).then(|| block.wrapping_byte_add(offset as usize).cast())
    }
}

impl Entry<'_> {
    #[inline(always)]
    pub fn submit(self) {
        let Self { ring: CpuRing { cursor, bell, .. }, bytes } = self;
        // An atomic addition whose result is used orders the record's stores before it.
        let used = cursor.head.add(bytes).wrapping_sub(cursor.tail.get());
        let passes_a_quarter = (cursor.capacity() / 4).wrapping_sub(used) < bytes;
        if passes_a_quarter && let Some(chime) = bell.reserve::<u64>(0) {
            chime.submit(BPF_RB_FORCE_WAKEUP.into());
        }
    }
}
