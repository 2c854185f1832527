//! Where an event is opened. Unlike a `Place`, a spot borrows nothing, so it can be kept.

use std::os::fd::AsFd;

use super::event::Reach;
use crate::kernel::perf_event::Place;
use crate::target::{Scope, Target};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot {
    /// An index into the target's cgroups.
    pub cgroup: Option<usize>,
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
}

impl Spot {
    pub fn cpu(cpu: u32) -> Self {
        Self { cpu: Some(cpu), ..Self::default() }
    }

    pub fn thread(tid: u32) -> Self {
        Self { tid: Some(tid), ..Self::default() }
    }

    /// The spots that together see the target now.
    pub fn all_of(target: &Target) -> Vec<Self> {
        if let Scope::Cgroups(cgroups) = &target.scope {
            let on_each_cpu = |index| {
                target.cpus.iter().map(move |cpu| Self { cgroup: Some(index), ..Self::cpu(*cpu) })
            };
            return (0..cgroups.len()).flat_map(on_each_cpu).collect();
        }
        let spot = |place: Place| match place {
            Place::Thread { tid, cpu } => Self { cpu, ..Self::thread(tid) },
            _ => Self { cpu: place.cpu(), ..Self::default() },
        };
        target.places(false).into_iter().map(spot).collect()
    }

    /// The spots at which a PMU with this reach counts a target that has `spots`.
    pub fn within(spots: &[Self], reach: &Reach) -> Vec<Self> {
        match reach {
            Reach::Everywhere => spots.to_vec(),
            Reach::Cores(cpus) => {
                let is_there = |spot: &Self| spot.cpu.is_none_or(|cpu| cpus.contains(&cpu));
                spots.iter().copied().filter(is_there).collect()
            }
            Reach::Shared(cpus) => cpus.iter().copied().map(Self::cpu).collect(),
        }
    }

    pub fn place(self, scope: &Scope) -> Place<'_> {
        let cpu = self.cpu.unwrap_or_default();
        match (self.tid, self.cgroup, scope) {
            (Some(tid), ..) => Place::Thread { tid, cpu: self.cpu },
            (_, Some(index), Scope::Cgroups(cgroups)) => {
                Place::Cgroup { folder: cgroups[index].folder.as_fd(), cpu }
            }
            _ => Place::Cpu(cpu),
        }
    }
}
