//! Named stacks, and the samples of the CPU clock.

use serde::{Deserialize, Serialize};

use super::ResourceId;
use super::schedule::ActorId;
use crate::schema::Site;

/// Indexes of a trace's lists.
pub type SiteId = usize;
pub type FunctionId = usize;

#[derive(Clone, Serialize, Deserialize)]
pub struct CodeSite {
    pub site: Site,
    /// The program's own frames, from the site outwards.
    pub path: Vec<Call>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub function: FunctionId,
    /// Zero if it is not known.
    pub line: u32,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub time: u64,
    pub tid: u32,
    pub site: SiteId,
    pub state: CpuState,
    /// It was taken in the kernel.
    pub in_kernel: bool,
    /// Just after a load that streams through memory.
    pub is_streaming: bool,
    /// How long a fixed loop took on its CPU. Zero if that was not measured.
    pub reference_ns: u32,
    /// Whether all registers were as at the thread's last sample of this instruction, as they are in
    /// a loop that gets nowhere. `None` for the first such sample.
    pub repeats: Option<bool>,
    /// The task that the thread ran, if it is known.
    pub task: Option<ActorId>,
}

/// What a running thread's time went to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CpuState {
    #[default]
    Work,
    Spinning(ResourceId),
    /// In the kernel, to sleep on it or to wake its waiters.
    Calling(ResourceId),
    Switching,
    /// Making other CPUs flush their TLBs.
    Shootdown,
    /// Collecting garbage.
    Collecting,
    /// A runtime's compiler.
    Compiling,
    Kernel(KernelWork),
}

/// Work of the kernel's that another call, or fewer of them, would avoid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum KernelWork {
    /// Copying a process's page tables.
    Fork,
    /// Replacing a process's program, which tears down the page tables that it had.
    Exec,
    /// Tearing them down at its end.
    Exit,
    Fault,
    /// `mmap`, `munmap` and the other calls that change mappings.
    Mapping,
    /// `fsync`, `fdatasync` and their like.
    Sync,
}
