//! Lets go of what ended processes used. A long watch would otherwise keep the symbols of every
//! program that ever ran, the disk space of deleted files, and their mounts.

use rustc_hash::FxHashSet;

use super::{Code, LATEST, Processes, SpaceId};
use crate::kernel::process::exists;

impl Processes {
    /// Whether `space` is that of a process that still runs.
    pub fn is_current(&self, pid: u32, space: SpaceId) -> bool {
        let latest = self.table.at(pid, LATEST);
        latest.is_some_and(|latest| latest.id == space && (!latest.ended || exists(pid)))
    }

    /// Releases what no process has mapped since the last call, so call it after a report: all
    /// that happened before the last call has then been named.
    pub fn release_unused(&mut self) {
        self.update();
        let mut mapped = FxHashSet::default();
        for (pid, spaces) in self.table.spaces_mut() {
            for (age, space) in spaces.iter_mut().rev().enumerate() {
                // A space counts as ended with its first thread, though others may run on.
                if age == 0 && (!space.ended || exists(pid)) {
                    mapped.extend(space.memory.binaries());
                } else {
                    space.root = None;
                }
            }
        }
        let released = self.binaries.sweep(&mapped);
        if !released.is_empty() {
            let is_released = |code: &Code| matches!(code, Code::File { binary, .. } if released.contains(binary));
            self.uncertain_exits.retain(|code, _| !is_released(code));
            (self.unwind_cache, self.hidden_calls) = Default::default();
        }
    }
}
