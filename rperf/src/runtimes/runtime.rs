//! What each runtime tells the rest of rperf.

use rperf_common::user_stack::UserStack;

use super::native::waits::Use;
use crate::process::{Code, NamedFrame, Processes};

/// One process's runtime. It runs on the capture's thread, so it must be quick.
pub trait Runtime {
    /// The frames of a copied stack, leaf first.
    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code>;

    /// What a thread waits for. The answer is remembered, so it depends on `wait` alone.
    fn classify(&self, wait: &FutexWait) -> Use;

    /// Sentences on the waits that rperf cannot see in this process.
    fn blind_spots(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What is known of a wait on a futex.
pub struct FutexWait<'a> {
    /// Leaf first, named by symbol tables.
    pub frames: &'a [NamedFrame],
    /// The bits of `rperf_common::lock::kind`.
    pub kind: u32,
    /// What the wait expects in the futex.
    pub value: u32,
    /// The global that holds the futex, if one does.
    pub variable: Option<&'a str>,
}
