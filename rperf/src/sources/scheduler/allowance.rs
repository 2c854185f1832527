//! The CPUs that the target's threads may run on, and when a cgroup's quota stopped them.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::kernel::cpu_time::{CpuController, Quota, steal_ns};
use crate::kernel::{self};
use crate::trace::Throttling;

/// By then a command such as `taskset` has done its work.
const FIRST_POLL_AFTER: Duration = Duration::from_millis(30);
const POLL_EVERY: Duration = Duration::from_millis(200);
/// A poll looks at the threads that it has not seen, and at a few of the others in turn.
const NEW_THREADS_A_POLL: usize = 256;
const KNOWN_THREADS_A_POLL: usize = 8;

#[derive(Default)]
pub struct Allowances {
    /// Each thread's CPUs, when it was last looked at.
    pub affinities: FxHashMap<u32, CpuSet>,
    pub throttlings: Vec<Throttling>,
    /// What the hypervisor took from the watched CPUs.
    pub steal_ns: u64,
}

pub struct AllowanceWatch {
    controller: Option<CpuController>,
    /// With the time and the total of the last reading; in the order of `found.throttlings`.
    quotas: Vec<(Quota, u64, u64)>,
    found: Allowances,
    turn: usize,
    cpus: Vec<u32>,
    steal_before: u64,
    next_poll: Instant,
}

impl AllowanceWatch {
    pub fn new(cpus: &[u32]) -> Self {
        let (quotas, found, turn, steal_before) = Default::default();
        let (controller, next_poll) = (CpuController::find(), Instant::now());
        Self { controller, quotas, found, turn, cpus: cpus.into(), steal_before, next_poll }
    }

    pub fn start(&mut self) {
        self.steal_before = steal_ns(&self.cpus).unwrap_or(0);
        self.next_poll = Instant::now() + FIRST_POLL_AFTER;
    }

    /// `threads` gives each one's id and that of its process.
    pub fn poll(&mut self, threads: impl Iterator<Item = (u32, u32)>) {
        if Instant::now() < self.next_poll {
            return;
        }
        self.next_poll = Instant::now() + POLL_EVERY;
        self.read_quotas();
        let (known, new): (Vec<_>, Vec<_>) =
            threads.partition(|(tid, _)| self.found.affinities.contains_key(tid));
        if self.found.affinities.len() > 2 * known.len() + NEW_THREADS_A_POLL {
            let tids = FxHashSet::from_iter(known.iter().map(|(tid, _)| *tid));
            self.found.affinities.retain(|tid, _| tids.contains(tid));
        }
        self.turn = (self.turn + KNOWN_THREADS_A_POLL) % known.len().max(1);
        let again =
            known.iter().cycle().skip(self.turn).take(KNOWN_THREADS_A_POLL.min(known.len()));
        let mut seen = FxHashSet::default();
        for (tid, pid) in new.iter().take(NEW_THREADS_A_POLL).chain(again) {
            let affinity =
                Pid::from_raw(*tid as i32).and_then(|id| sched_getaffinity(Some(id)).ok());
            let kept = self.found.affinities.entry(*tid).or_default();
            *kept = affinity.unwrap_or(*kept);
            if affinity.is_some() && seen.insert(*pid) {
                self.find_quotas(*tid, *pid);
            }
        }
    }

    fn find_quotas(&mut self, tid: u32, pid: u32) {
        for quota in self.controller.iter().flat_map(|controller| controller.quotas_of(tid)) {
            let known = self.quotas.iter().position(|(known, ..)| known.cgroup == quota.cgroup);
            let index = known.unwrap_or_else(|| {
                let Quota { cgroup, cpus, .. } = quota.clone();
                self.found.throttlings.push(Throttling { cgroup, cpus, ..Throttling::default() });
                let total = quota.throttled_ns().unwrap_or(0);
                // If it stops the target from now on, it may well have before it was found.
                self.quotas.push((quota, 0, total));
                self.quotas.len() - 1
            });
            self.found.throttlings[index].pids.insert(pid);
        }
    }

    fn read_quotas(&mut self) {
        let (now, margin) = (kernel::now(), 2 * POLL_EVERY.as_nanos() as u64);
        for ((quota, read_at, total), found) in
            self.quotas.iter_mut().zip(&mut self.found.throttlings)
        {
            let new_total = quota.throttled_ns().unwrap_or(*total);
            // The total grows only when a stop ends, and the first and last may fall between polls.
            let period = read_at.saturating_sub(margin)..now + margin;
            match found.periods.last_mut() {
                _ if new_total == *total => {}
                Some(last) if last.end >= period.start => last.end = period.end,
                _ => found.periods.push(period),
            }
            (*read_at, *total) = (now, new_total);
        }
    }

    pub fn take(&mut self, threads: impl Iterator<Item = (u32, u32)>) -> Allowances {
        self.next_poll = Instant::now();
        self.poll(threads);
        self.quotas.clear();
        let before = self.steal_before;
        self.start();
        Allowances {
            steal_ns: self.steal_before.saturating_sub(before),
            ..std::mem::take(&mut self.found)
        }
    }
}
