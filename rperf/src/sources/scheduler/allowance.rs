//! The CPUs that the target's threads may run on, and when a cgroup's quota stopped them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::kernel::cpu_time::{CpuTotals, Cpusets, Quotas};
use crate::kernel::id_list::IdList;
use crate::kernel::process::affinity_of;
use crate::kernel::{self};
use crate::schema::Header;
use crate::trace::{Affinity, Throttling};

/// By then a command such as `taskset` has done its work.
const FIRST_POLL_AFTER: Duration = Duration::from_millis(30);
const POLL_EVERY: Duration = Duration::from_millis(200);
/// A poll looks at the threads that it has not seen, and at a few of the others in turn.
const NEW_THREADS_A_POLL: usize = 256;
const KNOWN_THREADS_A_POLL: usize = 8;

#[derive(Default)]
pub struct Allowances {
    /// Each thread's CPUs, when it was last looked at. They are none if it had gone by then.
    affinities: FxHashMap<u32, IdList>,
    /// The CPUs of all their cpusets.
    in_cpusets: BTreeSet<u32>,
    pub throttlings: Vec<Throttling>,
    is_a_quota_hidden: bool,
    /// What the hypervisor took from the watched CPUs.
    pub steal_ns: u64,
}

impl Allowances {
    /// Each distinct set among the `watched` CPUs, with its threads.
    pub fn affinities(&self, watched: &[u32]) -> Vec<Affinity> {
        let mut threads = BTreeMap::<Vec<u32>, Vec<u32>>::new();
        for (tid, cpus) in self.affinities.iter().filter(|(_, cpus)| !cpus.is_empty()) {
            let cpus = cpus.iter().copied().filter(|cpu| watched.binary_search(cpu).is_ok());
            threads.entry(cpus.collect()).or_default().push(*tid);
        }
        threads.into_iter().map(|(cpus, tids)| Affinity { cpus, tids }).collect()
    }

    /// Those of the `watched` CPUs that the target could have had. A command was `given` some.
    pub fn offered_cpus(&self, watched: &[u32], given: &[u32]) -> Vec<u32> {
        // No process starts on an isolated CPU, although its cpuset has them.
        let isolated = IdList::read("/sys/devices/system/cpu/isolated").unwrap_or_default();
        let is_offered = |cpu: &u32| {
            (if given.is_empty() { !isolated.contains(cpu) } else { given.contains(cpu) })
                && (self.in_cpusets.is_empty() || self.in_cpusets.contains(cpu))
        };
        watched.iter().copied().filter(is_offered).collect()
    }

    pub fn explain(&self, header: &mut Header) {
        if self.is_a_quota_hidden {
            header.warn(
                "the target's cgroup is out of sight, so a CPU quota would show as scheduling; \
                 run rperf in the host's cgroup namespace",
            );
        }
    }
}

pub struct AllowanceWatch {
    /// In the order of `found.throttlings`.
    quotas: Quotas,
    /// When each was last read.
    quotas_read_at: Vec<u64>,
    cpusets: Cpusets,
    found: Allowances,
    turn: usize,
    cpus: Vec<u32>,
    totals: CpuTotals,
    next_poll: Instant,
}

impl AllowanceWatch {
    pub fn new(cpus: &[u32]) -> Self {
        let (quotas_read_at, found, turn, totals) = Default::default();
        let (quotas, cpusets, next_poll) = (Quotas::none_yet(), Cpusets::find(), Instant::now());
        Self { quotas, quotas_read_at, cpusets, found, turn, cpus: cpus.into(), totals, next_poll }
    }

    pub fn start(&mut self) {
        self.totals = CpuTotals::read();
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
            let kept = self.found.affinities.entry(*tid).or_default();
            let Some(affinity) = affinity_of(*tid) else { continue };
            *kept = affinity;
            if seen.insert(*pid) {
                self.find_limits(*tid, *pid);
            }
        }
    }

    fn find_limits(&mut self, tid: u32, pid: u32) {
        self.found.in_cpusets.extend(self.cpusets.of(tid).unwrap_or_default().iter());
        let indices = self.quotas.find(tid);
        for quota in &self.quotas.known[self.found.throttlings.len()..] {
            let (cgroup, cpus) = (quota.cgroup.clone(), quota.cpus);
            self.found.throttlings.push(Throttling { cgroup, cpus, ..Throttling::default() });
            // If it stops the target from now on, it may well have before it was found.
            self.quotas_read_at.push(0);
        }
        indices.into_iter().for_each(|index| _ = self.found.throttlings[index].pids.insert(pid));
    }

    fn read_quotas(&mut self) {
        let (now, margin) = (kernel::now(), 2 * POLL_EVERY.as_nanos() as u64);
        let quotas = self.quotas.known.iter_mut().zip(&mut self.quotas_read_at);
        for ((quota, read_at), found) in quotas.zip(&mut self.found.throttlings) {
            // The total grows only when a stop ends, and the first and last may fall between polls.
            let period = std::mem::replace(read_at, now).saturating_sub(margin)..now + margin;
            match found.periods.last_mut() {
                _ if quota.newly_throttled_ns().unwrap_or(0) == 0 => {}
                Some(last) if last.end >= period.start => last.end = period.end,
                _ => found.periods.push(period),
            }
        }
    }

    pub fn take(&mut self, threads: impl Iterator<Item = (u32, u32)>) -> Allowances {
        self.next_poll = Instant::now();
        self.poll(threads);
        self.quotas.known.clear();
        self.quotas_read_at.clear();
        self.next_poll = Instant::now() + FIRST_POLL_AFTER;
        Allowances {
            steal_ns: self.totals.advance(&self.cpus).map_or(0, |unused| unused.steal_ns),
            is_a_quota_hidden: std::mem::take(&mut self.quotas.is_any_hidden),
            ..std::mem::take(&mut self.found)
        }
    }
}
