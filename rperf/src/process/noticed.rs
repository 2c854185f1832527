//! The locks that any source has come across in the target's memory, for the one that reads them.

use std::ops::Range;

use rperf_common::lock::FutexCall;

use super::{Data, LATEST, Processes, Region};
use crate::runtimes::native::waits::Use;

/// Nobody may be taking them.
const MOST_KEPT: usize = 1024;

/// A lock that a thread slept or spun for.
#[derive(Clone)]
pub struct NoticedLock {
    pub pid: u32,
    /// Zero for a task.
    pub tid: u32,
    pub call: FutexCall,
    /// At the call's address.
    pub data: Data,
    pub used_as: Use,
}

impl NoticedLock {
    pub fn spun_for(pid: u32, tid: u32, word: &Data) -> Self {
        let call = FutexCall { address: word.address, kind: 0, value: 0 };
        Self { pid, tid, call, data: word.clone(), used_as: Use::SPINLOCK }
    }
}

impl Processes {
    /// Whether these bytes are known to be a process's own memory. Reading a device's could change
    /// its state. They may be anywhere, so nothing is read to find out.
    pub fn is_plain_memory(&self, pid: u32, bytes: Range<u64>) -> bool {
        let Some(space) = self.table.at(pid, LATEST) else { return false };
        [bytes.start, bytes.end - 1].into_iter().all(|byte| {
            space.memory.find(LATEST, byte).is_some_and(|mapping| {
                mapping.writable
                    && matches!(mapping.region(), Region::Heap | Region::Anonymous | Region::Stack)
            })
        })
    }
}

#[derive(Default)]
pub struct NoticedLocks(Vec<NoticedLock>);

impl NoticedLocks {
    /// It passes over what is no lock.
    pub fn add(&mut self, lock: NoticedLock) {
        if lock.used_as.is_lock() && self.0.len() < MOST_KEPT {
            self.0.push(lock);
        }
    }

    pub fn take(&mut self) -> Vec<NoticedLock> {
        std::mem::take(&mut self.0)
    }
}
