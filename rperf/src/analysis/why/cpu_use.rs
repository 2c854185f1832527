//! What each of the subject's samples went to. Busy is only busy: some of it is a loss.

use rustc_hash::{FxHashMap, FxHashSet};

use super::ledger::{Account, KernelCause, Source};
use super::polling;
use super::subjects::Subject;
use crate::analysis::graph::Graph;
use crate::trace::{CpuState, KernelWork, Residency, ResourceId, Sample, Trace};

/// A fork and exec of a small process take about a third of this. More goes to its page tables.
const COSTLY_FORK_NS: u64 = 1_000_000;
/// Faults are churn, and not a first use of memory, where mapping calls take this part of their time.
const CHURN: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Work,
    /// A runtime's compiler, which counts as work, but is none of the program's threads' jobs.
    Compiling,
    /// `None` for a loop that polls through function calls.
    Spinning(Option<ResourceId>),
    Calling(ResourceId),
    Switching,
    Wasted(Account),
}

pub struct CpuUse<'a> {
    /// In order of time.
    pub all: Vec<(&'a Sample, Use)>,
    /// The CPU time that each stands for.
    pub each_ns: f64,
    period_ns: u64,
}

impl<'a> CpuUse<'a> {
    pub fn new(graph: &Graph<'a>, subject: &Subject) -> Self {
        let trace = graph.trace;
        let samples = Vec::from_iter(trace.samples.iter().filter(|it| subject.has(it.tid)));
        let count = |work| samples.iter().filter(|it| it.state == CpuState::Kernel(work)).count();
        let forks = trace.processes.iter().filter(|it| it.parent_tid != 0).count().max(1) as u64;
        let forks_cost = count(KernelWork::Fork) as u64 * trace.sample_ns / forks > COSTLY_FORK_NS;
        let churning = churning_processes(graph, &samples);
        let handing_off = hand_off_sites(graph);
        let use_of = |sample: &Sample| match sample.state {
            CpuState::Work => Use::Work,
            CpuState::Compiling => Use::Compiling,
            CpuState::Spinning(id) => Use::Spinning(Some(id)),
            CpuState::Calling(id) => Use::Calling(id),
            // Waking a client, or sleeping for a device, is part of the work.
            CpuState::Switching if sample.in_kernel && !handing_off.contains(&sample.site) => {
                Use::Work
            }
            CpuState::Switching => Use::Switching,
            CpuState::Collecting => Use::Wasted(Account::Collection),
            CpuState::Shootdown => Use::Wasted(Account::Kernel(KernelCause::Mapping)),
            CpuState::Kernel(work) => match work {
                KernelWork::Sync => Use::Wasted(Account::Io(Source::Disk)),
                KernelWork::Fork | KernelWork::Exec | KernelWork::Exit if forks_cost => {
                    Use::Wasted(Account::Kernel(KernelCause::Fork))
                }
                KernelWork::Fault | KernelWork::Mapping
                    if churning.contains(&graph.pid(sample.tid)) =>
                {
                    Use::Wasted(Account::Kernel(KernelCause::Mapping))
                }
                _ => Use::Work,
            },
        };
        let mut all = Vec::from_iter(samples.iter().map(|sample| (*sample, use_of(sample))));
        if forks_cost {
            // A fork's other threads, and its child, then copy the pages that they write to.
            let shootdowns = all.iter_mut().filter(|(it, _)| it.state == CpuState::Shootdown);
            shootdowns
                .for_each(|(_, used)| *used = Use::Wasted(Account::Kernel(KernelCause::Fork)));
        }
        polling::mark(trace, &mut all);
        Self { all, each_ns: trace.sample_ns as f64, period_ns: trace.sample_ns }
    }

    /// Spreads the kernel's own figure over the samples, as far as they cover it.
    pub fn scale_to(&mut self, trace: &Trace, cpu_ns: f64) {
        let even_share = cpu_ns / self.all.len().max(1) as f64;
        self.each_ns = if trace.has_stacks { even_share } else { even_share.min(self.each_ns) };
    }

    pub fn work(&self) -> impl Iterator<Item = &'a Sample> + Clone {
        self.all.iter().filter(|(_, used)| *used == Use::Work).map(|(sample, _)| *sample)
    }

    /// The samples of the tick that is nearest to `time`.
    pub fn at(&self, time: u64) -> &[(&'a Sample, Use)] {
        let before = |limit: u64| self.all.partition_point(|(sample, _)| sample.time < limit);
        let half = self.period_ns / 2;
        &self.all[before(time.saturating_sub(half))..before(time.saturating_add(half))]
    }

    /// The useful work that other threads did at the same tick.
    pub fn beside(&self, sample: &Sample) -> impl Iterator<Item = &'a Sample> + Clone {
        let tid = sample.tid;
        let others = self.at(sample.time).iter();
        others.filter(move |(it, used)| it.tid != tid && *used == Use::Work).map(|(it, _)| *it)
    }
}

/// Those that give memory back and fault it in again, and not only as they start or end.
fn churning_processes(graph: &Graph, samples: &[&Sample]) -> FxHashSet<u32> {
    let mut processes = FxHashMap::<u32, Vec<&Sample>>::default();
    samples
        .iter()
        .for_each(|sample| processes.entry(graph.pid(sample.tid)).or_default().push(sample));
    let churns = |samples: &[&Sample]| {
        let maps = |it: &&&Sample| {
            matches!(it.state, CpuState::Kernel(KernelWork::Mapping) | CpuState::Shootdown)
        };
        let faults =
            samples.iter().filter(|it| it.state == CpuState::Kernel(KernelWork::Fault)).count();
        let tenths =
            samples.chunks(samples.len().div_ceil(10)).filter(|it| it.iter().any(|it| maps(&it)));
        tenths.count() >= 4 && samples.iter().filter(maps).count() as f64 >= CHURN * faults as f64
    };
    // Large pages are freed at next to no cost, so the samples show only their faults.
    let swings = |pid: &u32| graph.trace.residencies.get(pid).is_some_and(is_given_back_often);
    let churning = processes.into_iter().filter(|(pid, samples)| swings(pid) || churns(samples));
    churning.map(|(pid, _)| pid).collect()
}

/// Memory that is used once can be given back only once. Beyond twice, most faults are repeats.
fn is_given_back_often(memory: &Residency) -> bool {
    let swing = memory.highest.saturating_sub(memory.lowest);
    swing >= Residency::LEAST_SWING && memory.given_back / 2 >= swing
}

/// Where threads wake each other, or sleep until they are woken so.
fn hand_off_sites(graph: &Graph) -> FxHashSet<usize> {
    let among_threads = graph.waits.iter().filter(|wait| graph.waker(wait).is_some());
    let sites = among_threads.flat_map(|wait| [wait.point.map(|it| it.site), wait.woken_from]);
    sites.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_memory_that_rises_and_falls_again_and_again_is_churn() {
        let is_churn = |megabytes: &[u64]| {
            let mut memory = Residency::at(megabytes[0] << 20);
            megabytes.iter().for_each(|it| memory.moves_to(it << 20));
            is_given_back_often(&memory)
        };
        assert!(is_churn(&[9000, 9100, 9010, 9090, 9000, 9100, 9020]));
        assert!(!is_churn(&[10, 500, 1000, 10]));
        assert!(!is_churn(&[10, 500, 480, 1000, 980, 2000, 1980]));
        assert!(!is_churn(&[10, 12, 10, 12, 10, 12, 10]));
    }
}
