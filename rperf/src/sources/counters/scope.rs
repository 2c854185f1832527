//! The thread, CPU or cgroup that one open event counts. Unlike a `PerfTarget`, it borrows nothing.

use std::os::fd::AsFd;

use super::event::Reach;
use crate::kernel::perf_event::PerfTarget;
use crate::targets::{Scope, Target};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventScope {
    /// An index into the target's cgroups.
    pub cgroup: Option<usize>,
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
}

impl EventScope {
    pub fn cpu(cpu: u32) -> Self {
        Self { cpu: Some(cpu), ..Self::default() }
    }

    pub fn thread(tid: u32) -> Self {
        Self { tid: Some(tid), ..Self::default() }
    }

    /// The scopes that together see the target now.
    pub fn all_of(target: &Target) -> Vec<Self> {
        if let Scope::Cgroups(cgroups) = &target.scope {
            let on_each_cpu = |index| {
                target.cpus.iter().map(move |cpu| Self { cgroup: Some(index), ..Self::cpu(*cpu) })
            };
            return (0..cgroups.len()).flat_map(on_each_cpu).collect();
        }
        let scope = |place: PerfTarget| match place {
            PerfTarget::Thread { tid, cpu } => Self { cpu, ..Self::thread(tid) },
            _ => Self { cpu: place.cpu(), ..Self::default() },
        };
        target.places(false).into_iter().map(scope).collect()
    }

    /// The scopes at which a PMU with this reach counts a target that has `scopes`.
    pub fn within(scopes: &[Self], reach: &Reach) -> Vec<Self> {
        match reach {
            Reach::Everywhere => scopes.to_vec(),
            Reach::Cores(cpus) => {
                let is_there = |scope: &Self| scope.cpu.is_none_or(|cpu| cpus.contains(&cpu));
                scopes.iter().copied().filter(is_there).collect()
            }
            Reach::Shared(cpus) => cpus.iter().copied().map(Self::cpu).collect(),
        }
    }

    pub fn place(self, target: &Scope) -> PerfTarget<'_> {
        let cpu = self.cpu.unwrap_or_default();
        match (self.tid, self.cgroup, target) {
            (Some(tid), ..) => PerfTarget::Thread { tid, cpu: self.cpu },
            (_, Some(index), Scope::Cgroups(cgroups)) => {
                PerfTarget::Cgroup { folder: cgroups[index].folder.as_fd(), cpu }
            }
            _ => PerfTarget::Cpu(cpu),
        }
    }
}
