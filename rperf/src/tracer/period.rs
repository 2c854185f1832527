//! All that the sources gathered in one period, and the trace that is made from it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::naming;
use super::source::Addition;
use crate::kernel;

use crate::schema::Header;
use crate::sources::counters::software_counters;
use crate::sources::profile::Samples;
use crate::sources::scheduler;
use crate::symbols::Symbols;
use crate::targets::cgroup::{self, Cgroup};
use crate::trace::Grouping;
use crate::trace::schedule::Thread;
use crate::trace::{Attachments, Machine, Ranking, Trace};

pub struct Period {
    pub header: Header,
    /// Those that are watched.
    pub cpus: Vec<u32>,
    pub scheduled: scheduler::Period,
    pub samples: Samples,
    pub additions: Vec<Addition>,

    pub grouping: Option<Grouping>,
    pub watched_cgroups: Vec<String>,
}

impl Period {
    pub fn into_trace(self, symbols: &mut Symbols) -> Trace {
        let Self { header, cpus, scheduled, samples, .. } = self;
        let scheduler::Period { schedule, cpu_times, allowances, switches, .. } = scheduled;
        let run_ns = cpus.iter().filter_map(|cpu| cpu_times.get(cpu)).map(|it| it.run_ns).sum();
        let counters =
            software_counters(run_ns, switches, Duration::from_nanos(header.duration_ns));
        let attachments = Attachments { counters, ..Attachments::default() };
        let begun = Trace { header, attachments, ..Trace::default() };
        let mut trace = naming::trace(begun, schedule, &samples, self.additions, symbols);
        let (mut header, Attachments { counters, lock, c2c }) =
            (std::mem::take(&mut trace.header), &mut trace.attachments);
        match samples.has_stacks {
            true => symbols.explain(&mut header),
            false => header.warn("without stacks, cache lines, the kernel's own work and the locks of Go, Java and Python count as work"),
        }
        lock.iter_mut().for_each(|report| report.counters = counters.clone());
        c2c.iter_mut().for_each(|report| report.counters = counters.clone());
        allowances.explain(&mut header);
        let machine = Machine {
            offered_cpus: allowances.offered_cpus(&cpus, &trace.machine.offered_cpus),
            affinities: allowances.affinities(&cpus),
            cpu_times: cpu_times.into_iter().collect(),
            throttlings: allowances.throttlings,
            steal_ns: allowances.steal_ns,
            own_pid: std::process::id(),
            cpus,
        };
        let threads = trace.schedule.threads.values();
        let ranking = self.grouping.map(|grouping| Ranking {
            grouping,
            cgroups: cgroups_by_process(threads, grouping, &self.watched_cgroups),
            watched_cgroups: self.watched_cgroups,
        });
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Trace {
            wall_clock_ns: since_1970.saturating_sub(kernel::now() - trace.schedule.window.start),
            header,
            machine,
            ranking,
            ..trace
        }
    }
}

/// A thread that never ran was not seen in its cgroup, so each goes by its process.
fn cgroups_by_process<'a>(
    threads: impl Iterator<Item = &'a Thread>,
    grouping: Grouping,
    watched: &[String],
) -> BTreeMap<u32, String> {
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
