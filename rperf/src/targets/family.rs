//! The processes of `-p`, and which of their descendants belong with them.

use std::collections::BTreeSet;
use std::fs;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Children {
    #[default]
    All,
    /// Only those that start during the run, as in `perf stat`.
    New,
    None,
}

#[derive(Clone, Debug)]
pub struct Family {
    pub named: Vec<u32>,
    pub children: Children,
}

impl Family {
    /// The processes to attach to now, the named ones first.
    pub fn processes(&self) -> Vec<u32> {
        match self.children {
            Children::All => with_descendants(&self.named),
            Children::New | Children::None => self.named.clone(),
        }
    }
}

impl From<Vec<u32>> for Family {
    fn from(named: Vec<u32>) -> Self {
        Self { named, children: Children::All }
    }
}

/// rperf may be a descendant, as of the shell that it was started from, and is left out.
pub fn with_descendants(pids: &[u32]) -> Vec<u32> {
    let mut seen: BTreeSet<_> = pids.iter().copied().chain([std::process::id()]).collect();
    let (mut found, mut next) = (pids.to_vec(), 0);
    while let Some(&parent) = found.get(next) {
        found.extend(children_of(parent).filter(|child| seen.insert(*child)));
        next += 1;
    }
    found
}

fn children_of(pid: u32) -> impl Iterator<Item = u32> {
    threads_of(pid).into_iter().flat_map(move |tid| children_of_thread(pid, tid))
}

pub(super) fn children_of_thread(pid: u32, tid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    list.split_whitespace().flat_map(str::parse).collect()
}

pub fn threads_of(pid: u32) -> Vec<u32> {
    ids_in(&format!("/proc/{pid}/task"))
}

pub(super) fn ids_in(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
