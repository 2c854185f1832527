//! All that the sources gathered in one period, and the trace that is made from it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use super::naming;
use super::source::Addition;
use crate::kernel;
use crate::reports::{c2c, lock};
use crate::schema::Header;
use crate::schema::counter::Counter;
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
    pub counters: Vec<Counter>,
    pub lock: Option<lock::Report>,
    pub c2c: Option<c2c::report::Report>,
    pub grouping: Option<Grouping>,
    pub watched_cgroups: Vec<String>,
}

impl Period {
    pub fn into_trace(self, symbols: &mut Symbols) -> Trace {
        let Self { mut header, cpus, scheduled, samples, counters, mut lock, mut c2c, .. } = self;
        let scheduler::Period { schedule, cpu_times, allowances, .. } = scheduled;
        let trace = naming::trace(schedule, &samples, (c2c.as_ref(), self.additions), symbols);
        header.add_gaps(&trace.header);

        // What one source lost or could not see, the trace lacks too.
        for part in lock.iter().map(|it| &it.header).chain(c2c.iter().map(|it| &it.header)) {
            header.add_gaps(part);
        }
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
            attachments: Attachments { counters, lock, c2c },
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
