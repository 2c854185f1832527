//! What another thread needs in order to name the code and data that have been seen so far.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Processes;
use super::binary::Binary;
use super::location::{BinaryId, Code, FrameId};
use super::stack::NamedFrame;

#[derive(Default)]
pub struct Snapshot {
    binaries: Vec<Arc<Binary>>,
    frames: Vec<Arc<NamedFrame>>,
    /// For a function that left by one of several jumps: those, by its start.
    pub uncertain_exits: FxHashMap<Code, Vec<Code>>,
    pub thread_names: FxHashMap<u32, Arc<str>>,
}

impl Snapshot {
    pub fn binary(&self, id: BinaryId) -> &Arc<Binary> {
        &self.binaries[id.0 as usize]
    }

    pub fn named_frame(&self, id: FrameId) -> &NamedFrame {
        &self.frames[id.0 as usize]
    }
}

impl Processes {
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            binaries: self.binaries.all.clone(),
            frames: self.interner.frames.clone(),
            uncertain_exits: self.uncertain_exits.clone(),
            thread_names: self.table.names(),
        }
    }
}
