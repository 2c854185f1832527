//! Which threads of the target a visit to a line should watch.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::candidates::Visit;
use crate::kernel::now;
use crate::process::Processes;
use crate::target::{Scope, threads_of};

const MOST_THREADS: usize = 16;
const MOST_PROCESSES: usize = 64;
/// After this long without a sample, a pid may no longer be the target's.
const RECENT_NS: u64 = 500_000_000;

pub struct Threads {
    /// Children that a process had before it was attached to. They are no part of the target.
    outsiders: BTreeSet<u32>,
    /// Where the threads that have not been seen on a line go on taking turns.
    cursor: usize,
    /// How many threads were read from `/proc`, for the budget.
    pub listed: u32,
}

impl Threads {
    pub fn new(scope: &Scope) -> Self {
        let pids = if let Scope::Processes(pids) = scope { &pids[..] } else { &[] };
        Self {
            outsiders: pids.iter().flat_map(|pid| children_of(*pid)).collect(),
            cursor: 0,
            listed: 0,
        }
    }

    /// Each thread, with the line's address in its process. A rare writer draws no samples, so
    /// beside the line's known users come others that could reach it.
    pub fn for_visit(
        &mut self,
        visit: &Visit,
        scope: &Scope,
        processes: &mut Processes,
    ) -> Vec<(u32, u64)> {
        let now = now();
        let users = visit.users.iter().filter(|user| now.saturating_sub(user.time) < RECENT_NS);
        let mut chosen: Vec<_> = users.clone().map(|user| (user.tid, user.address)).collect();
        let mut addresses: BTreeMap<_, _> = users.map(|user| (user.pid, user.address)).collect();
        if let Some(shared) = visit.shared {
            for pid in self.processes(scope) {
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

    fn processes(&self, scope: &Scope) -> Vec<u32> {
        let mut pids = scope.processes();
        let mut next = 0;
        while scope.follows_children() && next < pids.len() && pids.len() < MOST_PROCESSES {
            pids.extend(children_of(pids[next]).filter(|child| !self.outsiders.contains(child)));
            next += 1;
        }
        pids
    }
}

fn children_of(pid: u32) -> impl Iterator<Item = u32> {
    let read = move |tid| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children"));
    let lists = threads_of(pid).into_iter().flat_map(read);
    lists.flat_map(|list| list.split_whitespace().flat_map(str::parse).collect::<Vec<_>>())
}
