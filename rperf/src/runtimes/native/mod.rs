//! C, C++ and Rust, and the C library under every other runtime.

pub mod frames;
pub mod handoff;
pub mod library;
pub mod sites;
pub mod waits;
pub mod words;
mod wrappers;

use rperf_common::user_stack::UserStack;

use self::waits::Use;
use super::runtime::{FutexWait, Runtime};
use crate::process::{Code, Processes};

pub struct Native;

impl Runtime for Native {
    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        let UserStack { pid, time_ns, registers, .. } = *stack;
        let mut frames =
            processes.unwind(pid, time_ns, registers, stack.bytes(), library::is_runtime_library);
        frames::add_library_calls(&mut frames, processes);
        frames
    }

    fn classify(&self, wait: &FutexWait) -> Use {
        waits::classify(wait.frames, wait.kind, wait.value, wait.variable)
    }
}
