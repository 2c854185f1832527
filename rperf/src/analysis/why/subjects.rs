//! Whose cores are accounted for: the whole target, or each of its processes or cgroups.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::analyse;
use crate::analysis::turns::Verdict;
use crate::process::comm::thread_name;
use crate::reports::why::report::{Kind, Ranked};
use crate::trace::schedule::{ActorId, CpuTime};
use crate::trace::{FIRST_TASK, Grouping, Ranking, Trace};

/// Of a machine's processes or cgroups, the busiest are examined.
const MOST_RANKED: usize = 32;
/// One that works on less than this many cores has nothing to gain from more.
const LEAST_WORK: f64 = 0.02;
/// Threads queue for their CPUs if this many are ready on average.
const QUEUEING: f64 = 0.2;

#[derive(Default)]
pub struct Subject {
    pub actors: FxHashSet<ActorId>,
    /// In order.
    pub cpus: Vec<u32>,
    /// Only the whole target has it. Without it, the CPU time is estimated from the instants.
    pub cpu_time: Option<CpuTime>,
    /// What the hypervisor took from `cpus`, whoever ran there.
    pub steal_ns: u64,
    /// The threads that wait for each other for good.
    pub deadlocked: FxHashSet<u32>,
}

impl Subject {
    pub fn has(&self, actor: ActorId) -> bool {
        self.actors.contains(&actor)
    }
}

pub fn whole(trace: &Trace) -> Subject {
    let Trace { schedule, machine, .. } = trace;
    let threads =
        schedule.threads.iter().filter(|(_, thread)| thread.is_target).map(|(tid, _)| *tid);
    let tasks = (FIRST_TASK..).take(trace.tasks.len());
    let subject = of(trace, threads.chain(tasks).collect(), &machine.offered_cpus);
    let times = || subject.cpus.iter().filter_map(|cpu| machine.cpu_times.get(cpu));
    let (run_ns, cpu_ns) = (times().map(|it| it.run_ns).sum(), times().map(|it| it.cpu_ns).sum());
    Subject { cpu_time: Some(CpuTime { run_ns, cpu_ns }), steal_ns: machine.steal_ns, ..subject }
}

/// Its CPUs are those that any of its threads may use, or was much on. If its threads queue for
/// those, the `offered` ones count too.
fn of(trace: &Trace, actors: FxHashSet<ActorId>, offered: &[u32]) -> Subject {
    let Trace { schedule, machine, .. } = trace;
    let own = machine.affinities.iter().filter(|it| it.tids.iter().any(|tid| actors.contains(tid)));
    let mut allowed = FxHashSet::from_iter(own.flat_map(|affinity| &affinity.cpus));
    let waits = schedule.waits.iter().filter(|it| it.tid < FIRST_TASK && actors.contains(&it.tid));
    if allowed.is_empty() {
        // A command that ended before it was looked at had inherited rperf's.
        allowed.extend(&machine.offered_cpus);
    } else if waits.map(|it| (it.end - it.woken) as f64).sum::<f64>()
        > QUEUEING * trace.duration_ns() as f64
    {
        allowed.extend(offered);
    }
    let mut used = FxHashMap::<u32, u64>::default();
    for run in schedule.runs.iter().filter(|run| actors.contains(&run.tid)) {
        *used.entry(run.cpu).or_default() += run.end - run.start;
    }
    let most = used.values().max().copied().unwrap_or(0);
    let is_usable =
        |cpu: &u32| used.get(cpu).is_some_and(|ns| 20 * ns > most) || allowed.contains(cpu);
    let usable = Vec::from_iter(machine.cpus.iter().copied().filter(is_usable));
    Subject {
        actors,
        cpus: if usable.is_empty() { machine.cpus.clone() } else { usable },
        ..Subject::default()
    }
}

pub fn ranking(trace: &Trace, ranking: &Ranking, verdicts: &[Verdict]) -> Vec<Ranked> {
    let (threads, Ranking { grouping, cgroups, watched_cgroups }) =
        (&trace.schedule.threads, ranking);
    let mut groups = BTreeMap::<(Option<u32>, Option<&String>), FxHashSet<ActorId>>::new();
    if *grouping == Grouping::WatchedCgroups {
        groups
            .extend(watched_cgroups.iter().map(|name| ((None, Some(name)), FxHashSet::default())));
    }
    let of_target =
        threads.iter().filter(|(_, it)| it.is_target && it.pid != trace.machine.own_pid);
    let tasks = (FIRST_TASK..).zip(&trace.tasks).map(|(id, task)| (id, task.pid));
    for (actor, own_pid) in of_target.map(|(tid, thread)| (*tid, thread.pid)).chain(tasks) {
        let pid = Some(own_pid).filter(|_| *grouping == Grouping::Process);
        if pid.is_some() || cgroups.contains_key(&own_pid) {
            groups.entry((pid, cgroups.get(&own_pid))).or_default().insert(actor);
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(_, actors)| {
        Reverse(actors.iter().filter_map(|tid| threads.get(tid)).map(|it| it.cpu_ns).sum::<u64>())
    });
    let ranked = |((pid, cgroup), actors): ((Option<u32>, Option<&String>), FxHashSet<u32>)| {
        let leader =
            pid.and_then(|pid| threads.get(&pid).or_else(|| threads.get(actors.iter().min()?)));
        let (name, flag) = match (pid.zip(leader), cgroup) {
            (Some((pid, leader)), _) => {
                (format!("{} (pid {pid})", thread_name(leader.comm)), format!("-p {pid}"))
            }
            (_, cgroup) => (cgroup?.clone(), format!("-G {}", shlex::try_quote(cgroup?).ok()?)),
        };
        let report = analyse(trace, &of(trace, actors, &[]), verdicts);
        let works = report.cores_of(Kind::Work) >= LEAST_WORK;
        // Without stacks, a daemon's timer looks like a sleep that holds work up.
        let causes = report.causes.iter().filter(|it| {
            works
                && !it.minor
                && !matches!(it.kind, Kind::Sleep | Kind::TooFewThreads | Kind::Unexplained)
        });
        (works || *grouping == Grouping::WatchedCgroups).then(|| Ranked {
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
