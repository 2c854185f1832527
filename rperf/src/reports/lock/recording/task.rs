//! Whose a recorded event is.

use crate::sources::perf_data::sample::Sample;

/// A thread. Every CPU's idle task has the id 0, so the CPU tells those apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Task {
    pub tid: u32,
    pub idle_on: Option<u32>,
}

impl Task {
    pub fn of(sample: &Sample) -> Self {
        Self { tid: sample.tid, idle_on: sample.cpu.filter(|_| sample.tid == 0) }
    }
}
