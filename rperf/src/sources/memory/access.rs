//! One memory access, as every source reports it.

use serde::{Deserialize, Serialize};

use crate::process::{Data, SpaceId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Nanoseconds, on the clock of the address spaces' records.
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    /// The instruction that made the access.
    pub ip: u64,
    /// Virtual. Zero where the hardware gave none.
    pub address: u64,
    /// What `address` is a part of.
    pub memory: Memory,
    pub physical: Option<u64>,
    /// In bytes.
    pub size: Option<u8>,
    pub reads: bool,
    pub writes: bool,
    pub evidence: Evidence,
}

/// How an access was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Evidence {
    /// A clock sample fell on it, so it stands for one period of CPU time.
    #[default]
    Clock,
    /// It happened, but no time is charged to it: a watchpoint's hit, or an instruction that a
    /// sampled thread was about to run.
    Sighting,
    /// A PMU sampled it. `source` is the kernel's `perf_mem_data_src`; `weight` is in cycles.
    Hardware { source: u64, weight: Option<u64> },
}

/// Tells apart equal addresses in different processes, and matches shared memory between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Memory {
    #[default]
    Kernel,
    /// `space` differs between processes, and after an exec or the reuse of a pid.
    Private { space: u64 },
    /// The byte at `offset` in a file or other object that is mapped shared.
    Shared { object: u64, offset: u64 },
}

impl Memory {
    pub fn of(data: &Data) -> Self {
        match data.shared {
            // Inodes fill the low bits, and device numbers have 32 at most.
            Some(at) => Self::Shared { object: at.device << 32 ^ at.inode, offset: at.offset },
            None if data.space == SpaceId::KERNEL => Self::Kernel,
            None => Self::Private { space: data.space.0 },
        }
    }
}

/// A cache line, whatever address it has in each process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineId {
    owner: u64,
    /// The line's first byte in its owner. The lowest bit is set for shared memory.
    start: u64,
}

impl LineId {
    pub fn of(memory: Memory, address: u64, line_size: u32) -> Self {
        let start = |position: u64| position & !u64::from(line_size - 1);
        match memory {
            Memory::Kernel => Self { owner: u64::MAX, start: start(address) },
            Memory::Private { space } => Self { owner: space, start: start(address) },
            Memory::Shared { object, offset } => Self { owner: object, start: start(offset) | 1 },
        }
    }
}

/// Bytes of one cache line.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Bytes {
    pub offset: u8,
    pub size: u8,
}

impl Bytes {
    /// An access of unknown size is known to touch its first byte.
    pub fn new(offset: u8, size: Option<u8>) -> Self {
        Self { offset, size: size.unwrap_or(1).max(1) }
    }

    pub fn range(self) -> std::ops::Range<usize> {
        self.offset.into()..usize::from(self.offset) + usize::from(self.size)
    }

    /// The first of `wholes` that these bytes are a part of, or else themselves.
    pub fn widened_to(self, wholes: &[Self]) -> Self {
        wholes.iter().copied().find(|whole| whole.overlaps(self)).unwrap_or(self)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.range().start < other.range().end && other.range().start < self.range().end
    }
}
