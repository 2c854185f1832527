//! Waits for a process to have asyncio tasks. Many import asyncio, and never start a loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::super::objects::Heap;
use super::Tasks;
use super::registry::{DebugOffsets, Registry, find_weak_set};
use crate::kernel::memory::guarded;
use crate::process::{LATEST, Processes};
use crate::runtimes::tasks::TaskReader;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// rperf may see the module in memory before it learns of its library. So it looks again.
const MOST_FAILURES: u8 = 4;

#[derive(Clone, Copy, Default)]
pub struct Search {
    looked_at: Option<Instant>,
    searched_modules: (u64, u64),
    /// Once asyncio is loaded.
    weak_set: Option<u64>,
    /// Each look goes on where the last one stopped, since a set may be large and nearly empty.
    registry: Option<Registry>,
    failures: u8,
}

impl Search {
    /// The reader, once it has a task to read or a failure to tell.
    pub fn tasks(&mut self, pid: u32, heap: &Arc<Heap>, processes: &Processes) -> Option<Tasks> {
        if self.looked_at.is_some_and(|at| at.elapsed() < LOOK_EVERY) {
            return None;
        }
        self.looked_at = Some(Instant::now());
        if self.weak_set.is_none() {
            let (heap, mut searched) = (heap.clone(), self.searched_modules);
            (self.weak_set, self.searched_modules) =
                guarded(pid, move || Some((find_weak_set(&heap, &mut searched), searched)))?;
        }
        let (heap, weak_set) = (heap.clone(), self.weak_set?);
        let known = self.registry;
        let needs_offsets = heap.layout.has_task_lists && known.is_none();
        let offsets = needs_offsets.then(|| debug_offsets(pid, processes)).flatten();
        let (reader, found) = guarded(pid, move || {
            let registry = known.or_else(|| Registry::new(&heap, weak_set, offsets));
            let mut reader = Tasks::new(heap.clone(), registry);
            let found = reader.discover(&heap.memory);
            Some((reader, found))
        })?;
        self.registry = reader.registry;
        self.failures = if found.is_err() { self.failures + 1 } else { 0 };
        let is_settled = found.map_or(self.failures > MOST_FAILURES, |tasks| !tasks.is_empty());
        is_settled.then_some(reader)
    }
}

fn debug_offsets(pid: u32, processes: &Processes) -> Option<DebugOffsets> {
    processes.binaries_of(pid, LATEST).find_map(|binary| {
        let table = processes.binary(binary).elf()?.read_named(".AsyncioDebug")?;
        Some(bytemuck::pod_read_unaligned(table.get(..size_of::<DebugOffsets>())?))
    })
}
