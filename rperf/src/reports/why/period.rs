//! All that the sources gathered in one period, and the report that is made from it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::analyse::analyse;
use super::conclusion::conclude;
use super::name::{self, Others};
use super::report::{Kind, Ranked, Report};
use super::timeline::{Subject, Timeline};
use crate::process::comm::thread_name;
use crate::report::Header;
use crate::report::counter::Counter;
use crate::reports::{c2c, lock};
use crate::sources::profile::Samples;
use crate::sources::scheduler::schedule::{CpuTime, Thread};
use crate::sources::scheduler::{self};
use crate::symbols::Symbols;
use crate::target::cgroup::{self, Cgroup};

/// Of a machine's processes or cgroups, the busiest are examined.
const MOST_RANKED: usize = 32;
/// One that works on less than this many cores has nothing to gain from more.
const LEAST_WORK: f64 = 0.02;
/// With fewer instants, the shares are rough.
const FEW_INSTANTS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    Process,
    Cgroup,
    /// Each of the target's cgroups, with those below it.
    #[value(skip)]
    WatchedCgroups,
}

pub struct Period {
    pub header: Header,
    /// Those that are watched.
    pub cpus: Vec<u32>,
    pub scheduled: scheduler::Period,
    pub samples: Samples,
    pub counters: Vec<Counter>,
    pub lock: Option<lock::Report>,
    pub c2c: Option<c2c::report::Report>,
    pub grouping: Option<Grouping>,
    pub watched_cgroups: Vec<String>,
}

/// Makes the subject for some of a timeline's threads.
struct Subjects<'a> {
    timeline: &'a Timeline,
    watched_cpus: &'a [u32],
    affinities: &'a FxHashMap<u32, CpuSet>,
}

impl Period {
    pub fn into_report(self, symbols: &mut Symbols) -> Report {
        let Self { mut header, cpus, scheduled, samples, counters, mut lock, mut c2c, .. } = self;
        let scheduler::Period { schedule, cpu_times, allowances, .. } = scheduled;
        let others = Others { lock: lock.as_ref(), c2c: c2c.as_ref() };
        let (timeline, shared_lines) =
            name::timeline((schedule, allowances.throttlings), &samples, others, symbols);
        let subjects = Subjects {
            timeline: &timeline,
            watched_cpus: &cpus,
            affinities: &allowances.affinities,
        };
        let threads = timeline.schedule.threads.iter().filter(|(_, thread)| thread.is_target);
        let mut subject = subjects.of(threads.map(|(tid, _)| *tid).collect());
        let times = || subject.cpus.iter().filter_map(|cpu| cpu_times.get(cpu));
        let (run_ns, cpu_ns) =
            (times().map(|it| it.run_ns).sum(), times().map(|it| it.cpu_ns).sum());
        subject = Subject {
            cpu_time: Some(CpuTime { run_ns, cpu_ns }),
            steal_ns: allowances.steal_ns,
            shared_lines,
            ..subject
        };

        // What one source lost or could not see, the budget lacks too.
        for part in lock.iter().map(|it| &it.header).chain(c2c.iter().map(|it| &it.header)) {
            part.warnings.iter().for_each(|warning| header.warn(warning));
            part.lost.iter().for_each(|(cause, count)| header.lose(cause, *count));
        }
        match samples.has_stacks {
            true => symbols.explain(&mut header),
            false => header.warn("without stacks, cache lines, the kernel's own work and the locks of Go, Java and Python count as work"),
        }
        lock.iter_mut().for_each(|report| report.counters = counters.clone());
        c2c.iter_mut().for_each(|report| report.counters = counters.clone());
        let mut report = Report { counters, lock, c2c, ..analyse(&timeline, &subject, header) };
        if report.instants < FEW_INSTANTS {
            report.header.warn(
                "the run was too short for more than a rough budget; measure for a second or more",
            );
        }
        if subject.threads.is_empty() {
            report
                .header
                .warn("the target had no thread in this time, so there was nothing to measure");
        }
        if let Some(grouping) = self.grouping {
            report.ranking = subjects.ranking(grouping, &self.watched_cgroups);
            conclude(&mut report);
        }
        report
    }
}

impl Subjects<'_> {
    /// Its CPUs are those that any of its threads may use, or was much on.
    fn of(&self, threads: FxHashSet<u32>) -> Subject {
        let mut allowed =
            Vec::from_iter(threads.iter().filter_map(|tid| self.affinities.get(tid)).copied());
        allowed.retain(|affinity| affinity.count() > 0);
        if allowed.is_empty() {
            // A command that ended before it was looked at had inherited rperf's.
            allowed.extend(sched_getaffinity(None));
        }
        let mut used = FxHashMap::<u32, u64>::default();
        for run in self.timeline.schedule.runs.iter().filter(|run| threads.contains(&run.tid)) {
            *used.entry(run.cpu).or_default() += run.end - run.start;
        }
        let most = used.values().max().copied().unwrap_or(0);
        let is_usable = |cpu: &u32| {
            used.get(cpu).is_some_and(|ns| 20 * ns > most)
                || allowed
                    .iter()
                    .any(|set| (*cpu as usize) < CpuSet::MAX_CPU && set.is_set(*cpu as usize))
        };
        let usable = Vec::from_iter(self.watched_cpus.iter().copied().filter(is_usable));
        Subject {
            threads,
            cpus: if usable.is_empty() { self.watched_cpus.into() } else { usable },
            ..Subject::default()
        }
    }

    fn ranking(&self, grouping: Grouping, watched: &[String]) -> Vec<Ranked> {
        let threads = &self.timeline.schedule.threads;
        let cgroups = cgroups_by_process(threads.values(), grouping, watched);
        let mut groups = BTreeMap::<(Option<u32>, Option<&String>), FxHashSet<u32>>::new();
        if grouping == Grouping::WatchedCgroups {
            groups.extend(watched.iter().map(|name| ((None, Some(name)), FxHashSet::default())));
        }
        for (tid, thread) in
            threads.iter().filter(|(_, it)| it.is_target && it.pid != std::process::id())
        {
            let pid = Some(thread.pid).filter(|_| grouping == Grouping::Process);
            if pid.is_some() || cgroups.contains_key(&thread.pid) {
                groups.entry((pid, cgroups.get(&thread.pid))).or_default().insert(*tid);
            }
        }
        let mut running = FxHashMap::<u32, u64>::default();
        self.timeline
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
            let report = analyse(self.timeline, &self.of(tids), Header::default());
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

/// A thread that never ran was not seen in its cgroup, so each goes by its process.
fn cgroups_by_process<'a>(
    threads: impl Iterator<Item = &'a Thread>,
    grouping: Grouping,
    watched: &[String],
) -> FxHashMap<u32, String> {
    let mut names = FxHashMap::from_iter(cgroup::names());
    if grouping == Grouping::WatchedCgroups {
        let top = |name: &'_ String| {
            let id = rustix::fs::fstat(Cgroup::open(name).ok()?.folder).ok()?.st_ino;
            Some((std::path::PathBuf::from(names.get(&id)?), name.clone()))
        };
        let mut tops = Vec::from_iter(watched.iter().filter_map(top));
        // Of nested ones, the innermost comes first.
        tops.sort_by(|a, b| b.0.cmp(&a.0));
        let watched_above = |(id, path): (u64, String)| {
            Some((
                id,
                tops.iter()
                    .find(|(top, _)| std::path::Path::new(&path).starts_with(top))?
                    .1
                    .clone(),
            ))
        };
        names = names.into_iter().filter_map(watched_above).collect();
    }
    threads.filter_map(|thread| Some((thread.pid, names.get(&thread.cgroup)?.clone()))).collect()
}
