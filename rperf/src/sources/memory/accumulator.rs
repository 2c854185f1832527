//! Sums accesses by line, offset, instruction and thread, in bounded memory.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::access::{Access, Bytes, Evidence, LineId};
use super::data_source::{DataSource, Totals, Transfers};
use super::latency::Cycles;
use super::overlap::{FEWEST_BOUNCES, History, Touch};
use crate::decode::spin::Role;
use crate::process::{Code, Data, Processes, Stack};

/// Seven eighths of a power of two, which is when a hash table would double.
const MOST_CELLS_LIVE: usize = 7 << 14;
const MOST_CELLS_FROM_FILE: usize = 7 << 18;
/// Weights wait in a plain list until there are this many, which is cheaper than sorting each in.
const MOST_PENDING: usize = 1024;
const MOST_STACKS_OF_A_CELL: usize = 6;
const CLASS_SHIFT: u32 = 30;
const LARGEST_WEIGHT: u32 = (1 << CLASS_SHIFT) - 1;

pub struct Accumulator {
    /// The machine's, or twice that where the prefetcher pairs lines. At most 256.
    pub line_size: u32,
    /// All that were taken: by the hardware, or by the clock.
    pub samples: u64,
    pub totals: Totals,
    /// Hardware samples that had no data address, or were neither a load nor a store.
    pub unusable: u64,
    /// Accesses to the coldest lines, which were forgotten to bound memory.
    pub evicted: u64,
    pub cells: FxHashMap<CellId, Box<Cell>>,
    pub histories: FxHashMap<LineId, History>,
    /// Whether the history of any line has proven that it moves.
    pub has_contention: bool,
    most_cells: usize,
    /// In nanoseconds.
    pub overlap_window: u64,
}

/// The finest grain: one thread's use of some bytes of a line from one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CellId {
    pub line: LineId,
    pub offset: u8,
    pub size: Option<u8>,
    pub ip: u64,
    pub pid: u32,
    pub tid: u32,
}

/// The cells of one line, in order.
pub type Cells = [(CellId, Box<Cell>)];

/// What each access updates comes first, and takes two cache lines.
#[derive(Debug)]
#[repr(C)]
pub struct Cell {
    pub samples: u64,
    pub reads: u64,
    pub writes: u64,
    pub transfers: Transfers,
    /// A bit for each of the first 64 CPUs, so that most cells allocate nothing for them.
    low_cpus: u64,
    /// Whether the access is part of an atomic update.
    pub is_locked: bool,
    /// The newest of `pending`, which would cost each sample one more cache miss.
    latest_count: u8,
    latest: [u32; 12],
    /// These three are of the first access. They stay true after the process has gone.
    pub code: Code,
    pub data: Data,
    pub physical: Option<u64>,
    /// What the instruction waits for, if it is in a spin loop.
    pub spin: Option<Role>,
    /// Those of `samples` in which the thread was waiting in that loop.
    pub spin_samples: u32,
    /// The clock's samples that fell elsewhere, but just before this access.
    pub near_samples: u32,
    /// The commonest stacks, and how often each was sampled.
    pub stacks: Vec<(Stack, u32)>,
    high_cpus: Vec<u32>,
    /// Each weight, with its class in the top two bits.
    pending: Vec<u32>,
    cycles: Option<Box<Cycles>>,
}

impl Accumulator {
    pub fn for_live_run(line_size: u32) -> Self {
        Self::holding(MOST_CELLS_LIVE, line_size)
    }

    /// A file is finite, and is read away from production, so it gets more room.
    pub fn for_file(line_size: u32) -> Self {
        Self::holding(MOST_CELLS_FROM_FILE, line_size)
    }

    fn holding(most_cells: usize, line_size: u32) -> Self {
        Self {
            line_size,
            samples: 0,
            totals: Totals::default(),
            unusable: 0,
            evicted: 0,
            cells: FxHashMap::default(),
            histories: FxHashMap::default(),
            has_contention: false,
            most_cells,
            overlap_window: 1_000_000,
        }
    }

    /// How close in time accesses that the hardware did not class must be to count as a clash.
    pub fn set_overlap_window(&mut self, window: Duration) {
        self.overlap_window = window.as_nanos() as u64;
    }

    /// Hardware samples may come in any order; the others must come in order of time.
    pub fn add(&mut self, access: &Access, processes: &mut Processes) -> Option<&mut Cell> {
        if let Evidence::Hardware { source, .. } = access.evidence {
            self.samples += 1;
            self.totals.add(&Totals::of(DataSource(source), access.address != 0));
        }
        if access.address == 0 || !(access.reads || access.writes) {
            self.unusable += 1;
            return None;
        }
        if self.cells.len() >= self.most_cells {
            self.evict();
        }
        let line = LineId::of(access.memory, access.address, self.line_size);
        let offset = (access.address & u64::from(self.line_size - 1)) as u8;
        // An access that straddles two lines counts for the first.
        let size =
            access.size.map(|size| u32::from(size).min(self.line_size - u32::from(offset)) as u8);
        let id = CellId { line, offset, size, ip: access.ip, pid: access.pid, tid: access.tid };
        let cell = self.cells.entry(id).or_insert_with(|| Cell::first(access, processes).into());
        cell.add(access);
        if let (Evidence::Clock | Evidence::Sighting, Some(cpu)) = (access.evidence, access.cpu) {
            let (bytes, writes) = (Bytes::new(offset, size), access.writes);
            let touch = Touch { time: access.time, tid: access.tid, cpu, bytes, writes };
            let history = self.histories.entry(line).or_default();
            history.add(touch, self.overlap_window);
            self.has_contention |= history.bounces >= FEWEST_BOUNCES;
        }
        Some(cell)
    }

    /// How many writes have been seen to move a line between CPUs.
    pub fn bounces(&self, line: LineId) -> u64 {
        self.histories.get(&line).map_or(0, |history| history.bounces)
    }

    /// Forgets whole lines, the least contended and then the coldest first, until half the room
    /// is free.
    #[cold]
    fn evict(&mut self) {
        let mut lines: FxHashMap<LineId, (u64, u64, usize)> = FxHashMap::default();
        for (id, cell) in &self.cells {
            let bounces = || (self.bounces(id.line), 0, 0);
            let (contention, accesses, cells) = lines.entry(id.line).or_insert_with(bounces);
            *contention += cell.transfers.all();
            *accesses += cell.accesses();
            *cells += 1;
        }
        let mut ranked: Vec<_> = lines.iter().map(|(line, rank)| (*rank, *line)).collect();
        ranked.sort_unstable();
        let mut left = self.cells.len();
        for ((_, accesses, cells), line) in ranked {
            if left <= self.most_cells / 2 {
                break;
            }
            left -= cells;
            self.evicted += accesses;
            lines.remove(&line);
        }
        // Rebuilt in place: the tombstones that `retain` leaves would make the tables double.
        let kept: Vec<_> =
            self.cells.drain().filter(|(id, _)| lines.contains_key(&id.line)).collect();
        self.cells.extend(kept);
        let kept: Vec<_> =
            self.histories.drain().filter(|(id, _)| lines.contains_key(id)).collect();
        self.histories.extend(kept);
    }
}

impl CellId {
    pub fn bytes(&self) -> Bytes {
        Bytes::new(self.offset, self.size)
    }
}

impl Cell {
    fn first(access: &Access, processes: &mut Processes) -> Self {
        // While the thread is there to be asked.
        processes.thread_name(access.tid);

        Self {
            code: processes.code_at(access.pid, access.time, access.ip),
            data: processes.data_at(access.pid, access.time, access.address),
            physical: access.physical.filter(|address| *address != 0),
            samples: 0,
            reads: 0,
            writes: 0,
            transfers: Transfers::default(),
            is_locked: false,
            spin: None,
            spin_samples: 0,
            near_samples: 0,
            stacks: Vec::new(),
            low_cpus: 0,
            high_cpus: Vec::new(),
            latest_count: 0,
            latest: [0; _],
            pending: Vec::new(),
            cycles: None,
        }
    }

    fn add(&mut self, access: &Access) {
        self.samples += u64::from(access.evidence != Evidence::Sighting);
        self.reads += u64::from(access.reads);
        self.writes += u64::from(access.writes);
        match access.cpu {
            Some(cpu @ 0..64) => self.low_cpus |= 1 << cpu,
            Some(cpu) => {
                if let Err(place) = self.high_cpus.binary_search(&cpu) {
                    self.high_cpus.insert(place, cpu);
                }
            }
            None => {}
        }
        let Evidence::Hardware { source, weight } = access.evidence else { return };
        let source = DataSource(source);
        let transfers = source.transfers();
        self.transfers.add(&transfers);
        self.is_locked |= source.is_locked();
        if let Some(weight) = weight.filter(|_| source.is_load()) {
            let class = if transfers.rmt_hitm > 0 { 0 } else { 2 - transfers.lcl_hitm as u32 };
            self.latest[usize::from(self.latest_count)] =
                class << CLASS_SHIFT | weight.min(LARGEST_WEIGHT.into()) as u32;
            self.latest_count += 1;
            if usize::from(self.latest_count) == self.latest.len() {
                self.keep_latest();
                if self.pending.len() >= MOST_PENDING {
                    self.flush();
                }
            }
        }
    }

    fn keep_latest(&mut self) {
        self.pending.extend(&self.latest[..std::mem::take(&mut self.latest_count).into()]);
    }

    /// When there is no room, each known stack loses a sample instead, as in the Misra-Gries
    /// summary, so that a common one finds a place however late it comes.
    pub fn add_stack(&mut self, stack: &Stack) {
        if let Some((_, count)) = self.stacks.iter_mut().find(|(known, _)| known == stack) {
            *count = count.saturating_add(1);
        } else if self.stacks.len() < MOST_STACKS_OF_A_CELL {
            self.stacks.push((stack.clone(), 1));
        } else {
            self.stacks.iter_mut().for_each(|(_, count)| *count -= 1);
            self.stacks.retain(|(_, count)| *count > 0);
        }
    }

    fn flush(&mut self) {
        // Plain numbers sort quickest, and each class then comes in order.
        self.pending.sort_unstable();
        for (class, latency) in (0..).zip(self.cycles.get_or_insert_default().classes_mut()) {
            let weights = self.pending.iter().filter(|entry| *entry >> CLASS_SHIFT == class);
            latency.extend(weights.map(|entry| entry & LARGEST_WEIGHT));
        }
        self.pending.clear();
    }

    pub fn accesses(&self) -> u64 {
        self.samples.max(self.reads).max(self.writes)
    }

    pub fn cpus(&self) -> Vec<u32> {
        let low = (0..u64::BITS - self.low_cpus.leading_zeros())
            .filter(|cpu| self.low_cpus >> cpu & 1 == 1);
        low.chain(self.high_cpus.iter().copied()).collect()
    }

    pub fn take_cycles(&mut self) -> Cycles {
        self.keep_latest();
        self.flush();
        *self.cycles.take().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::super::data_source::tests::{L1_HIT, LCL_HITM};
    use super::*;

    #[test]
    fn memory_is_bounded_and_what_is_dropped_is_cold_and_counted() {
        let load = |address, source| Access {
            address,
            reads: true,
            evidence: Evidence::Hardware { source, weight: Some(9) },
            ..Access::default()
        };
        let mut accumulator = Accumulator::holding(100, 64);
        let processes = &mut Processes::default();
        accumulator.add(&load(64, LCL_HITM), processes);
        (2..10_000).for_each(|line| _ = accumulator.add(&load(line * 64, L1_HIT), processes));
        assert!(accumulator.cells.len() <= 100);
        assert!(accumulator.cells.values().any(|cell| cell.transfers.lcl_hitm == 1));
        assert_eq!(accumulator.evicted + accumulator.cells.len() as u64, accumulator.samples);
    }
}
