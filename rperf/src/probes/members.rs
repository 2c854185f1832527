//! Who is part of the target. The probes and user space read the same bitmap.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::CgroupArray;
use rperf_common::shared::Shared;
use rustc_hash::FxHashSet;

use crate::kernel::bpf::attach_raw;
use crate::kernel::mapped_array::MappedArray;
use crate::targets::Scope;

/// A bit for each process; or for each thread, where the target is threads or cgroups.
pub struct Members(MappedArray<Shared<u64>>);

impl Members {
    pub(super) fn follow(ebpf: &mut Ebpf, scope: &Scope) -> Result<Self> {
        let members = Self(MappedArray::open(ebpf, "MEMBERS")?);
        match scope {
            Scope::System => return Ok(members),
            Scope::Cgroups(_) => members.watch_cgroups(ebpf, scope)?,
            _ if scope.excludes_children() => {}
            _ => attach_raw(ebpf, "rperf_fork", "sched_process_fork")?,
        }
        let list = || match scope {
            Scope::Command(_) | Scope::Processes(_) => scope.processes(),
            _ => scope.threads(),
        };
        members.add(&list());
        // A process that forked between being listed and being marked has a child to add.
        if let Scope::Processes(_) = scope {
            members.add(&list());
        }
        Ok(members)
    }

    /// Gives the probes the scope's cgroups, in place of any that they had.
    pub fn watch_cgroups(&self, ebpf: &mut Ebpf, scope: &Scope) -> Result<()> {
        let map = ebpf.map_mut("CGROUPS").context("no map of cgroups")?;
        let mut array = CgroupArray::try_from(map)?;
        for (cgroup, index) in scope.cgroups().iter().zip(0..) {
            array.set(index, cgroup.folder.as_raw_fd(), 0)?;
        }
        Ok(())
    }

    /// Lists the threads of cgroups anew. No program follows them, as they may be moved at will.
    pub fn refresh(&self, scope: &Scope) {
        if let Scope::Cgroups(_) = scope {
            self.0.iter().for_each(|word| word.set(0));
            self.add(&scope.threads());
        }
    }

    fn add(&self, ids: &[u32]) {
        for (id, word) in ids.iter().filter_map(|id| Some((id, self.0.get(*id as usize / 64)?))) {
            // SAFETY: the word is aligned and mapped, and the probes change it only atomically.
            let word = unsafe { AtomicU64::from_ptr(word.as_ptr()) };
            word.fetch_or(1 << (id % 64), Ordering::Relaxed);
        }
    }

    fn contains(&self, id: u32) -> bool {
        self.0.get(id as usize / 64).is_some_and(|word| word.get() >> (id % 64) & 1 != 0)
    }

    /// Keeps the processes that have a thread in the target.
    pub fn keep_processes(&self, pids: &mut FxHashSet<u32>, scope: &Scope) {
        match scope {
            Scope::Command(_) | Scope::Processes(_) => pids.retain(|pid| self.contains(*pid)),
            Scope::Threads(_) | Scope::Cgroups(_) if !pids.is_empty() => {
                let members = scope.processes();
                pids.retain(|pid| members.contains(pid));
            }
            _ => {}
        }
    }
}
