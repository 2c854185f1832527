//! The locks that any source has come across in the target's memory, for the one that reads them.

use rperf_common::lock::FutexCall;

use super::Data;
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
