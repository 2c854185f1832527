//! What other sources learn of tasks, on its way to the tasks' own source.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::RuntimeId;
use super::native::waits::LockType;
use crate::process::{Data, Stack};

/// For each runtime and period. Sampling covers the time after the last.
const MOST_WAITS: usize = 1 << 16;

/// A copied stack showed that a thread ran a task.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub tid: u32,
    pub time: u64,
    /// In the task's own memory.
    pub address: u64,
}

/// A task's wait for a lock, as uprobes saw it.
pub struct ProbedWait {
    pub task: u64,
    pub time: Range<u64>,
    pub stack: Stack,
    pub lock: Data,
    pub lock_type: LockType,
    /// `None` if its end was not seen.
    pub release: Option<Release>,
}

pub struct Release {
    pub task: u64,
    pub stack: Stack,
}

#[derive(Default)]
pub struct Probed {
    /// One that was open at the end of a period may be here twice.
    pub waits: Vec<ProbedWait>,
    /// The times from which no wait is missing.
    pub complete: Vec<Range<u64>>,
}

/// The default one keeps nothing.
#[derive(Clone, Default)]
pub struct ProbedLog(Option<Arc<Mutex<FxHashMap<RuntimeId, Probed>>>>);

impl ProbedLog {
    pub fn keeping() -> Self {
        Self(Some(Arc::default()))
    }

    fn add(&self, runtime: RuntimeId, add: impl FnOnce(&mut Probed)) {
        if let Some(Ok(mut log)) = self.0.as_ref().map(|log| log.lock()) {
            let probed = log.entry(runtime).or_default();
            if probed.waits.len() < MOST_WAITS {
                add(probed);
            }
        }
    }

    pub fn add_wait(&self, runtime: RuntimeId, wait: impl FnOnce() -> ProbedWait) {
        self.add(runtime, |probed| probed.waits.push(wait()));
    }

    pub fn add_complete(&self, runtime: RuntimeId, time: Range<u64>) {
        self.add(runtime, |probed| probed.complete.push(time));
    }

    /// All that began before `end`.
    pub fn take_until(&self, end: u64) -> FxHashMap<RuntimeId, Probed> {
        let Some(Ok(mut log)) = self.0.as_ref().map(|log| log.lock()) else {
            return FxHashMap::default();
        };
        let mut taken = std::mem::take(&mut *log);
        for (runtime, probed) in &mut taken {
            for later in probed.waits.extract_if(.., |wait| wait.time.start >= end) {
                log.entry(*runtime).or_default().waits.push(later);
            }
        }
        taken
    }
}
