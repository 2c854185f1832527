//! Places in code and data that keep their meaning after the process has gone.

use std::fmt;
use std::sync::Arc;

use crate::text::paths::file_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(test, derive(Default))]
pub struct BinaryId(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub(super) u32);

/// One address space: a process from its fork or exec to its next exec or exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpaceId(pub u64);

impl SpaceId {
    pub const KERNEL: Self = Self(u64::MAX);

    /// For a process of which nothing but its id is known.
    pub(super) fn unknown(pid: u32) -> Self {
        Self(1 << 63 | u64::from(pid))
    }
}

/// The upper half belongs to the kernel on x86-64 and arm64.
pub fn is_kernel(address: u64) -> bool {
    address >> 63 == 1
}

/// An instruction. Equal in every process that maps its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Code {
    File {
        binary: BinaryId,
        offset: u64,
    },
    Kernel(u64),
    /// In no file, or in an unknown mapping.
    Unknown {
        space: SpaceId,
        address: u64,
    },
    /// A frame that came with its name: a JIT's, an interpreter's, or the kernel's in `/proc`.
    Named(FrameId),
}

impl Code {
    pub fn offset_by(mut self, bytes: i64) -> Self {
        if let Self::File { offset: at, .. }
        | Self::Kernel(at)
        | Self::Unknown { address: at, .. } = &mut self
        {
            *at = at.wrapping_add_signed(bytes);
        }
        self
    }
}

/// A byte of a process's memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Data {
    pub space: SpaceId,
    pub address: u64,
    pub region: Region,
    /// Equal in every process that maps this byte, at whichever address.
    pub shared: Option<SharedMemory>,
    /// True unless the mapping is known to be read-only.
    pub writable: bool,
    /// The binary and the address at link time.
    pub global: Option<(BinaryId, u64)>,
}

impl Data {
    pub fn unmapped(space: SpaceId, address: u64, region: Region) -> Self {
        Self { space, address, region, shared: None, writable: true, global: None }
    }

    /// Another byte of the same page.
    pub fn offset_by(&self, bytes: i64) -> Self {
        let moved = |at: u64| at.wrapping_add_signed(bytes);
        Self {
            address: moved(self.address),
            shared: self.shared.map(|at| SharedMemory { offset: moved(at.offset), ..at }),
            global: self.global.map(|(binary, address)| (binary, moved(address))),
            ..self.clone()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SharedMemory {
    pub device: u64,
    pub inode: u64,
    pub offset: u64,
}

/// What kind of memory an address is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Region {
    Heap,
    /// The main thread's. Other threads' stacks are anonymous memory.
    Stack,
    Anonymous,
    /// The variables of this binary.
    Global(Arc<str>),
    /// A private mapping of this file.
    File(Arc<str>),
    Shared(Arc<str>),
    Kernel,
    Unknown,
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Heap => f.write_str("heap"),
            Self::Stack => f.write_str("stack"),
            Self::Anonymous => f.write_str("anonymous memory"),
            Self::Global(path) => write!(f, "data of {}", file_name(path)),
            Self::File(path) => write!(f, "file {path}"),
            Self::Shared(path) if matches!(&**path, "/dev/zero" | "/anon_hugepage") => {
                f.write_str("shared memory")
            }
            Self::Shared(path) => write!(f, "shared memory {path}"),
            Self::Kernel => f.write_str("kernel memory"),
            Self::Unknown => f.write_str("unknown memory"),
        }
    }
}
