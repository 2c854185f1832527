//! Whose cores are accounted for: the whole target, or each of its processes or cgroups.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::analyse;
use crate::process::comm::thread_name;
use crate::reports::why::report::{Kind, Ranked};
use crate::trace::schedule::CpuTime;
use crate::trace::{Grouping, Ranking, Trace};

/// Of a machine's processes or cgroups, the busiest are examined.
const MOST_RANKED: usize = 32;
/// One that works on less than this many cores has nothing to gain from more.
const LEAST_WORK: f64 = 0.02;

#[derive(Default)]
pub struct Subject {
    pub threads: FxHashSet<u32>,
    /// In order.
    pub cpus: Vec<u32>,
    /// Without it, the CPU time is estimated from the grid.
    pub cpu_time: Option<CpuTime>,
    /// What the hypervisor took from `cpus`, whoever ran there.
    pub steal_ns: u64,
}

pub struct Subjects<'a> {
    pub trace: &'a Trace,
}

impl Subjects<'_> {
    pub fn whole(&self) -> Subject {
        let Trace { schedule, machine, .. } = self.trace;
        let threads = schedule.threads.iter().filter(|(_, thread)| thread.is_target);
        let subject = self.of(threads.map(|(tid, _)| *tid).collect());
        let times = || subject.cpus.iter().filter_map(|cpu| machine.cpu_times.get(cpu));
        let (run_ns, cpu_ns) =
            (times().map(|it| it.run_ns).sum(), times().map(|it| it.cpu_ns).sum());
        Subject {
            cpu_time: Some(CpuTime { run_ns, cpu_ns }),
            steal_ns: machine.steal_ns,
            ..subject
        }
    }

    /// Its CPUs are those that any of its threads may use, or was much on.
    fn of(&self, threads: FxHashSet<u32>) -> Subject {
        let machine = &self.trace.machine;
        let own =
            machine.affinities.iter().filter(|it| it.tids.iter().any(|it| threads.contains(it)));
        let mut allowed = FxHashSet::from_iter(own.flat_map(|affinity| &affinity.cpus));
        if allowed.is_empty() {
            // A command that ended before it was looked at had inherited rperf's.
            allowed.extend(&machine.offered_cpus);
        }
        let mut used = FxHashMap::<u32, u64>::default();
        for run in self.trace.schedule.runs.iter().filter(|run| threads.contains(&run.tid)) {
            *used.entry(run.cpu).or_default() += run.end - run.start;
        }
        let most = used.values().max().copied().unwrap_or(0);
        let is_usable =
            |cpu: &u32| used.get(cpu).is_some_and(|ns| 20 * ns > most) || allowed.contains(cpu);
        let usable = Vec::from_iter(machine.cpus.iter().copied().filter(is_usable));
        Subject {
            threads,
            cpus: if usable.is_empty() { machine.cpus.clone() } else { usable },
            ..Subject::default()
        }
    }

    pub fn ranking(
        &self,
        Ranking { grouping, cgroups, watched_cgroups: watched }: &Ranking,
    ) -> Vec<Ranked> {
        let threads = &self.trace.schedule.threads;
        let grouping = *grouping;
        let mut groups = BTreeMap::<(Option<u32>, Option<&String>), FxHashSet<u32>>::new();
        if grouping == Grouping::WatchedCgroups {
            groups.extend(watched.iter().map(|name| ((None, Some(name)), FxHashSet::default())));
        }
        for (tid, thread) in
            threads.iter().filter(|(_, it)| it.is_target && it.pid != self.trace.machine.own_pid)
        {
            let pid = Some(thread.pid).filter(|_| grouping == Grouping::Process);
            if pid.is_some() || cgroups.contains_key(&thread.pid) {
                groups.entry((pid, cgroups.get(&thread.pid))).or_default().insert(*tid);
            }
        }
        let mut running = FxHashMap::<u32, u64>::default();
        self.trace
            .schedule
            .runs
            .iter()
            .for_each(|run| *running.entry(run.tid).or_default() += 1 + run.end - run.start);
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_cached_key(|(_, tids)| {
            Reverse(tids.iter().filter_map(|tid| running.get(tid)).sum::<u64>())
        });
        let ranked = |((pid, cgroup), tids): ((Option<u32>, Option<&String>), FxHashSet<u32>)| {
            let leader =
                pid.and_then(|pid| threads.get(&pid).or_else(|| threads.get(tids.iter().min()?)));
            let (name, flag) = match (pid.zip(leader), cgroup) {
                (Some((pid, leader)), _) => {
                    (format!("{} (pid {pid})", thread_name(leader.comm)), format!("-p {pid}"))
                }
                (_, cgroup) => (cgroup?.clone(), format!("-G {}", shlex::try_quote(cgroup?).ok()?)),
            };
            let report = analyse(self.trace, &self.of(tids));
            let works = report.cores_of(Kind::Work) >= LEAST_WORK;
            // Without stacks, a daemon's timer looks like a sleep that holds work up.
            let causes = report.causes.iter().filter(|it| {
                works
                    && !it.minor
                    && !matches!(it.kind, Kind::Sleep | Kind::TooFewThreads | Kind::Unexplained)
            });
            (works || grouping == Grouping::WatchedCgroups).then(|| Ranked {
                name,
                pid,
                cgroup: cgroup.cloned(),
                cores: report.cores,
                lost_ns: causes.clone().map(|cause| cause.core_ns).sum(),
                kind: causes.clone().next().map(|cause| cause.kind),
                budget_ns: report.budget_ns.clone(),
                command: format!("sudo rperf why {flag} -d 10"),
            })
        };
        let mut ranking = Vec::from_iter(groups.into_iter().take(MOST_RANKED).filter_map(ranked));
        ranking.sort_by_key(|ranked| Reverse(ranked.lost_ns));
        ranking
    }
}
