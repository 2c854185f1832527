//! Interned stacks, which may mix kernel, native, JIT and interpreted frames.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Processes;
use super::location::{Code, FrameId};
use crate::schema::Frame;

/// A program can make new names without end, and they are never released.
const MOST_NAMED_FRAMES: usize = 1 << 18;
const FIRST_SWEEP_AT: usize = 1024;

/// Leaf first. Equal stacks are one allocation, so they are compared and hashed by address.
#[derive(Clone, Debug, Default)]
pub struct Stack(Option<Arc<[Code]>>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamedFrame {
    pub frame: Frame,
    /// In the language's own library or runtime, even if inlined or linked statically.
    pub is_runtime: bool,
    /// In other code that the program depends on: a package, a crate or a shared library.
    pub is_library: bool,
}

impl Stack {
    fn address(&self) -> *const Code {
        self.0.as_ref().map_or(std::ptr::null(), |frames| frames.as_ptr())
    }
}

impl Deref for Stack {
    type Target = [Code];

    fn deref(&self) -> &[Code] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

#[derive(Default)]
pub struct Interner {
    stacks: FxHashSet<Arc<[Code]>>,
    stacks_in_use: usize,
    pub frames: Vec<Arc<NamedFrame>>,
    frame_ids: FxHashMap<Arc<NamedFrame>, FrameId>,
}

impl Processes {
    pub fn intern_stack(&mut self, frames: &[Code]) -> Stack {
        let Interner { stacks, stacks_in_use, .. } = &mut self.interner;
        if frames.is_empty() || stacks.contains(frames) {
            return Stack(stacks.get(frames).cloned());
        }
        if stacks.len() >= FIRST_SWEEP_AT.max(2 * *stacks_in_use) {
            stacks.retain(|stack| Arc::strong_count(stack) > 1);
            *stacks_in_use = stacks.len();
        }
        let stack = Arc::<[Code]>::from(frames);
        stacks.insert(stack.clone());
        Stack(Some(stack))
    }

    /// `None` once there are too many.
    pub fn intern_frame(&mut self, frame: NamedFrame) -> Option<Code> {
        let Interner { frames, frame_ids, .. } = &mut self.interner;
        if let Some(id) = frame_ids.get(&frame) {
            return Some(Code::Named(*id));
        }
        let id = (frames.len() < MOST_NAMED_FRAMES).then_some(FrameId(frames.len() as u32))?;
        let frame = Arc::new(frame);
        frames.push(frame.clone());
        frame_ids.insert(frame, id);
        Some(Code::Named(id))
    }

    pub fn named_frame(&self, id: FrameId) -> &NamedFrame {
        &self.interner.frames[id.0 as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_stacks_are_one_and_unused_ones_are_dropped() {
        let mut processes = Processes::default();
        let kept = processes.intern_stack(&[Code::Kernel(0)]);
        for address in 1..100_000 {
            assert_ne!(processes.intern_stack(&[Code::Kernel(address)]), kept);
        }
        assert_eq!(processes.intern_stack(&[Code::Kernel(0)]), kept);
        assert!(processes.interner.stacks.len() <= FIRST_SWEEP_AT);
    }
}
