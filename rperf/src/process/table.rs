//! Which address space each process had at each time, and what its threads are called.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::address_space::AddressSpace;
use super::files::Root;
use super::location::SpaceId;

/// Ended address spaces are kept for samples that are still on their way, up to these limits.
const MOST_ENDED_SPACES: usize = 2048;
const MOST_ENDED_MAPPINGS: usize = 1 << 18;
const MOST_ENDED_THREADS: usize = 1 << 16;

pub struct Space {
    pub id: SpaceId,
    pub memory: AddressSpace,
    /// The process's root folder, once a file was opened through it.
    pub root: Option<Arc<Root>>,
    /// Whether every mapping has been seen. If not, `/proc` can tell the rest.
    pub complete: bool,
    /// `/proc` is not read again before this time.
    pub next_read: u64,
    since: u64,
    pub ended: bool,
}

#[derive(Default)]
pub struct ProcessTable {
    /// Each pid's spaces, oldest first.
    spaces: FxHashMap<u32, VecDeque<Space>>,
    spaces_made: u64,
    ended: VecDeque<(u32, SpaceId, usize)>,
    ended_mappings: usize,
    /// With whether the thread has exited.
    names: FxHashMap<u32, (Arc<str>, bool)>,
    ended_threads: VecDeque<u32>,
    pub forgets_ended_threads: bool,
}

impl ProcessTable {
    #[inline]
    pub fn at(&self, pid: u32, time: u64) -> Option<&Space> {
        self.spaces.get(&pid)?.iter().rfind(|space| space.since <= time)
    }

    pub fn latest_mut(&mut self, pid: u32) -> Option<&mut Space> {
        self.spaces.get_mut(&pid)?.back_mut()
    }

    pub fn knows(&self, pid: u32) -> bool {
        self.spaces.contains_key(&pid)
    }

    /// Starts to follow a process that was already running.
    pub fn adopt(&mut self, pid: u32) {
        if !self.knows(pid) {
            self.begin(pid, 0, AddressSpace::default(), None, false);
        }
    }

    pub fn delay_reading(&mut self, pid: u32, until: u64) {
        self.spaces.get_mut(&pid).into_iter().flatten().for_each(|space| space.next_read = until);
    }

    /// After events were lost: any process may have changed, or exited.
    pub fn doubt_all(&mut self, is_running: impl Fn(u32) -> bool) {
        for pid in self.spaces.keys().copied().collect::<Vec<_>>() {
            match self.latest_mut(pid) {
                Some(space) if space.ended => {}
                Some(space) if is_running(pid) => space.complete = false,
                _ => self.end(pid),
            }
        }
        let gone = self.names.iter().filter(|(tid, (_, ended))| !ended && !is_running(**tid));
        for tid in gone.map(|(tid, _)| *tid).collect::<Vec<_>>() {
            self.end_thread(tid);
        }
    }

    pub fn spaces_mut(&mut self) -> impl Iterator<Item = (u32, &mut VecDeque<Space>)> {
        self.spaces.iter_mut().map(|(pid, spaces)| (*pid, spaces))
    }

    pub fn fork(&mut self, parent: (u32, u32), (pid, tid): (u32, u32), time: u64) {
        match self.names.get(&parent.1) {
            Some((name, _)) => self.names.insert(tid, (name.clone(), false)),
            None => self.names.remove(&tid),
        };
        if pid != parent.0 {
            let (memory, root, complete) = match self.latest_mut(parent.0) {
                Some(parent) => (parent.memory.forked(), parent.root.clone(), parent.complete),
                None => Default::default(),
            };
            self.begin(pid, time, memory, root, complete);
        }
    }

    pub fn exec(&mut self, pid: u32, time: u64, name: String) {
        let root = self.latest_mut(pid).and_then(|space| space.root.clone());
        self.begin(pid, time, AddressSpace::default(), root, true);
        self.rename(pid, name);
    }

    pub fn exit(&mut self, pid: u32, tid: u32) {
        self.end_thread(tid);
        if pid == tid {
            self.end(pid);
        }
    }

    pub fn rename(&mut self, tid: u32, name: String) {
        self.names.insert(tid, (name.into(), false));
    }

    pub fn names(&self) -> FxHashMap<u32, Arc<str>> {
        self.names.iter().map(|(tid, (name, _))| (*tid, name.clone())).collect()
    }

    pub fn name(&self, tid: u32) -> Option<&str> {
        self.names.get(&tid).map(|(name, _)| &**name)
    }

    fn begin(
        &mut self,
        pid: u32,
        since: u64,
        memory: AddressSpace,
        root: Option<Arc<Root>>,
        complete: bool,
    ) {
        self.end(pid);
        self.spaces_made += 1;
        let id = SpaceId(self.spaces_made);
        let space = Space { id, memory, root, complete, next_read: 0, since, ended: false };
        self.spaces.entry(pid).or_default().push_back(space);
    }

    pub fn end(&mut self, pid: u32) {
        let Some(space) = self.latest_mut(pid).filter(|space| !space.ended) else { return };
        space.ended = true;
        let (id, mappings) = (space.id, space.memory.mapping_count());
        while (self.ended.len() >= MOST_ENDED_SPACES || self.ended_mappings > MOST_ENDED_MAPPINGS)
            && let Some((pid, id, mappings)) = self.ended.pop_front()
        {
            self.ended_mappings -= mappings;
            if let Some(spaces) = self.spaces.get_mut(&pid) {
                spaces.pop_front_if(|space| space.id == id);
                if spaces.is_empty() {
                    self.spaces.remove(&pid);
                }
            }
        }
        self.ended.push_back((pid, id, mappings));
        self.ended_mappings += mappings;
    }

    fn end_thread(&mut self, tid: u32) {
        let Some((_, ended)) = self.names.get_mut(&tid) else { return };
        *ended = true;
        self.ended_threads.push_back(tid);
        if (self.forgets_ended_threads || self.ended_threads.len() > MOST_ENDED_THREADS)
            && let Some(oldest) = self.ended_threads.pop_front()
            && self.names.get(&oldest).is_some_and(|(_, ended)| *ended)
        {
            self.names.remove(&oldest);
        }
    }
}
