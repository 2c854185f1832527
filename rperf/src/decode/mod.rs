//! Machine code. Each architecture describes its instructions in the terms of [`instruction`], and
//! the analyses reason about those alone.
//!
//! From a sampled thread's registers and code, they tell the memory that it used ([`plan`]), and of
//! its loop whether it spins ([`spin`]), reads through an array ([`stream`]) or counts its rounds
//! ([`induction`]). For naming, [`dataflow`] tells where a function's pointers came from.

mod architecture;
mod arm64;
mod condition;
pub mod dataflow;
mod formula;
mod graph;
pub mod induction;
mod instruction;
pub mod plan;
#[cfg(test)]
mod snippets;
pub mod spin;
mod stream;
mod x86;

pub use self::architecture::Architecture;
use self::graph::Graph;
use self::induction::Induction;
pub use self::instruction::{Flow, Register, Target};
use self::spin::Spin;

/// Some of a process's code.
#[derive(Clone, Copy, Debug)]
pub struct Code<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

/// What the loops around an instruction do.
#[derive(Debug, Default)]
pub struct Loops {
    pub spin: Option<Spin>,
    pub induction: Option<Induction>,
    /// Whether the instruction before it is a load that streams through memory.
    pub is_streaming: bool,
}

impl Loops {
    pub fn around(ip: u64, code: Code, architecture: Architecture) -> Self {
        Graph::around(ip, code, architecture).map_or_else(Self::default, |(graph, here)| Self {
            spin: Spin::at(&graph, here),
            induction: Induction::at(&graph, here),
            is_streaming: stream::follows_streaming_load(&graph, here),
        })
    }
}

impl Code<'_> {
    fn from(self, address: u64) -> Option<Self> {
        let skipped = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(Self { start: address, bytes: self.bytes.get(skipped..)? })
    }
}
