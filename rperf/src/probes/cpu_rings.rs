//! Reads the rings that each CPU's probes write to. Their format is in `rperf_common::cpu_ring`.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use aya::Ebpf;
use rperf_common::cpu::Cpu;
use rperf_common::cpu_ring::*;
use rperf_common::shared::Shared;

use super::{Config, Ring};
use crate::kernel::id_list::online_cpus;
use crate::kernel::mapped_array::MappedArray;

/// How much memory the rings of one kind take.
#[derive(Clone, Copy)]
pub struct RingSize {
    pub wanted_each: u64,
    /// On a large machine they are smaller than wanted, so as to stay within this.
    pub most_in_all: u64,
    pub least_each: u64,
}

pub struct CpuRings {
    id: RingId,
    cpus: MappedArray<Cpu>,
    blocks: MappedArray<Block>,
    bell: Ring,
}

/// Those of the blocks, and of the ring buffer by which a probe wakes the reader.
fn map_names(id: RingId) -> [&'static str; 2] {
    match id {
        RingId::Clock => ["CLOCK_SAMPLES", "CLOCK_SAMPLES_BELL"],
        RingId::Intervals => ["INTERVALS", "INTERVALS_BELL"],
        RingId::SchedulerStacks => ["SCHEDULER_STACKS", "SCHEDULER_STACKS_BELL"],
    }
}

impl CpuRings {
    pub fn configure(config: &mut Config, id: RingId, size: RingSize) -> Result<()> {
        let (cpus, [blocks, bell]) = (online_cpus()?.len().max(1) as u64, map_names(id));
        let bytes = size.wanted_each.min(size.most_in_all / cpus).max(size.least_each);
        config.set_length(blocks, (cpus * bytes.div_ceil(BLOCK_BYTES)) as u32);
        config.set_length(bell, rustix::param::page_size() as u32);
        Ok(())
    }

    /// Divides the blocks among the CPUs that are online.
    pub fn open(ebpf: &mut Ebpf, id: RingId) -> Result<Self> {
        let [blocks, bell] = map_names(id);
        let (cpus, blocks) = (MappedArray::open(ebpf, "CPUS")?, MappedArray::open(ebpf, blocks)?);
        let rings = Self { id, cpus, blocks, bell: Ring::take(ebpf, bell)? };
        let online = online_cpus()?;
        let each = (rings.blocks.len() / online.len().max(1)) as u32;
        for (cpu, index) in online.iter().filter_map(|cpu| rings.cpus.get(*cpu as usize)).zip(0..) {
            cpu.rings[id as usize].first_block.set(index * each);
            cpu.rings[id as usize].blocks.set(each);
        }
        Ok(rings)
    }

    /// Waits until a ring is a quarter full. Safe to cancel.
    pub async fn wanted(&self) {
        self.bell.wanted().await;
    }

    /// Visits the records that are there now, one CPU after the other. Returns how many sixteenths
    /// of the fullest ring have been in use since the last call.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) -> u32 {
        self.bell.drain(|_| {});
        let drain = |cursor: &Cursor| {
            let read = read(cursor, &self.blocks, &mut visit);
            atomic(&cursor.tail).store(read.end, Ordering::SeqCst);
            cursor.fill_from(read.start)
        };
        self.unread().map(drain).max().unwrap_or(0)
    }

    /// Visits the records that are there now, and leaves them there.
    pub fn peek(&self, mut visit: impl FnMut(&[u8])) {
        self.unread().for_each(|cursor| _ = read(cursor, &self.blocks, &mut visit));
    }

    fn unread(&self) -> impl Iterator<Item = &Cursor> {
        let cursors = self.cpus.iter().map(|cpu| &cpu.rings[self.id as usize]);
        cursors.filter(|cursor| cursor.head.get() != cursor.tail.get())
    }
}

/// Returns the positions that it has visited.
fn read(cursor: &Cursor, blocks: &[Block], visit: &mut impl FnMut(&[u8])) -> Range<u64> {
    let (first, head) = (cursor.tail.get(), atomic(&cursor.head).load(Ordering::Acquire));
    let mut tail = first;
    while tail < head {
        let (block, offset) = (&blocks[cursor.block_at(tail) as usize], tail % BLOCK_BYTES);
        let length = (BLOCK_BYTES - offset).min(head - tail);
        // SAFETY: these bytes are in the block, and no probe writes between the tail and the head.
        let mut unread = unsafe {
            let start = block.0.as_ptr().cast::<u8>().add(offset as usize);
            std::slice::from_raw_parts(start, length as usize)
        };
        while let Some((header, rest)) = unread.split_first_chunk()
            && let Some((record, rest)) =
                rest.split_at_checked(u64::from_ne_bytes(*header) as usize)
            && !record.is_empty()
        {
            visit(record);
            unread = rest;
        }
        tail += length;
    }
    first..tail
}

fn atomic(word: &Shared<u64>) -> &AtomicU64 {
    // SAFETY: the word is aligned and mapped, and the probes read and write it whole.
    unsafe { AtomicU64::from_ptr(word.as_ptr()) }
}
