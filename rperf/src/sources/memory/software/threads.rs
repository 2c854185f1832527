//! Which threads of the target to watch on a line.

use std::collections::BTreeMap;

use super::candidates::Selection;
use crate::kernel::now;
use crate::process::Processes;
use crate::targets::{Scope, threads_of, with_descendants};

const MOST_THREADS: usize = 16;
const MOST_PROCESSES: usize = 64;
/// After this long without a sample, a pid may no longer be the target's.
const RECENT_NS: u64 = 500_000_000;

#[derive(Default)]
pub struct Threads {
    /// Where the threads that have not been seen on a line go on taking turns.
    cursor: usize,
    /// How many threads were read from `/proc`, for the budget.
    pub listed: u32,
}

impl Threads {
    /// Each thread, with the line's address in its process. A rare writer draws no samples, so
    /// beside the line's known users come others that could reach it.
    pub fn watching(
        &mut self,
        selection: &Selection,
        scope: &Scope,
        processes: &mut Processes,
    ) -> Vec<(u32, u64)> {
        let now = now();
        let users = selection.users.iter().filter(|user| now.saturating_sub(user.time) < RECENT_NS);
        let mut chosen: Vec<_> = users.clone().map(|user| (user.tid, user.address)).collect();
        let mut addresses: BTreeMap<_, _> = users.map(|user| (user.pid, user.address)).collect();
        if let Some(shared) = selection.shared {
            for pid in with_descendants_of(scope).into_iter().take(MOST_PROCESSES) {
                addresses
                    .extend(processes.address_of_shared(pid, shared).map(|address| (pid, address)));
            }
        }
        let is_watched = |tid: &u32| !matches!(scope, Scope::Threads(tids) if !tids.contains(tid));
        let others: Vec<_> = (addresses.into_iter())
            .flat_map(|(pid, address)| threads_of(pid).into_iter().map(move |tid| (tid, address)))
            .filter(|(tid, _)| is_watched(tid) && !chosen.iter().any(|(user, _)| user == tid))
            .collect();
        let room = (MOST_THREADS - chosen.len()).min(others.len());
        chosen.extend((0..room).map(|index| others[(self.cursor + index) % others.len()]));
        self.cursor += room;
        self.listed += others.len() as u32;
        chosen
    }
}

fn with_descendants_of(scope: &Scope) -> Vec<u32> {
    if let Scope::Command(pid) = scope { with_descendants(&[*pid]) } else { scope.processes() }
}
