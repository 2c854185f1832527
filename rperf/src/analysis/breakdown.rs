//! The views beside the causes: by time, by thread, by who waits for whom, and by function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::causes::Row;
use super::grid::Grid;
use super::ledger::Ledger;
use super::waits::Waits;
use crate::process::comm::thread_name;
use crate::reports::why::report::{Budget, Dependency, Hotspot, Kind, Slice, ThreadShare};
use crate::trace::{CpuState, Trace};

const MOST_SLICES: usize = 80;
/// A slice of fewer instants would be noise.
const FEWEST_INSTANTS: usize = 8;
const MOST_THREADS: usize = 256;
const MOST_DEPENDENCIES: usize = 64;
const MOST_HOTSPOTS: usize = 256;

pub fn slices(rows: &[Row], grid: Grid, cores: usize, duration_ns: u64) -> Vec<Slice> {
    let count = (grid.length / FEWEST_INSTANTS).clamp(1, MOST_SLICES);
    let mut losses = vec![BTreeMap::<Kind, f64>::new(); count];
    let mut instants = vec![0; count];
    let slice_of = |instant: usize| (instant * count / grid.length.max(1)).min(count - 1);
    (0..grid.length).for_each(|instant| instants[slice_of(instant)] += 1);
    let share =
        |slice: usize| if count == 1 { 1.0 } else { instants[slice] as f64 / grid.length as f64 };
    for Row { cause, charges } in rows {
        let untimed = (charges.total() - charges.over_time.values().sum::<f64>()).max(0.0);
        let timed = charges.over_time.iter().map(|(instant, ns)| (slice_of(*instant), *ns));
        for (slice, ns) in timed.chain((0..count).map(|slice| (slice, untimed * share(slice)))) {
            *losses[slice].entry(cause.kind).or_default() += ns;
        }
    }
    let slice = |(index, losses): (usize, BTreeMap<Kind, f64>)| {
        let duration_ns = (duration_ns as f64 * share(index)) as u64;
        let capacity = duration_ns * cores as u64;
        // Samples and instants are separate estimates, and in a short slice may come to too much.
        let scale = (capacity as f64 / losses.values().sum::<f64>()).min(1.0);
        let losses = losses.into_iter().map(|(kind, ns)| (kind, (scale * ns) as u64));
        let mut budget_ns = Budget::from_iter(losses.filter(|(_, ns)| *ns > 0));
        budget_ns.insert(Kind::Work, capacity.saturating_sub(budget_ns.values().sum()));
        Slice { duration_ns, budget_ns }
    };
    losses.into_iter().enumerate().map(slice).collect()
}

fn comm(trace: &Trace, tid: u32) -> String {
    thread_name(trace.schedule.threads.get(&tid).map(|thread| thread.comm).unwrap_or_default())
}

pub fn threads(waits: &Waits, grid: Grid) -> Vec<ThreadShare> {
    let schedule = &waits.trace.schedule;
    let length = |start, end| grid.within(start, end).len() as u64 * grid.step_ns();
    let mut shares = FxHashMap::<u32, ThreadShare>::default();
    for run in schedule.runs.iter().filter(|run| waits.subject.threads.contains(&run.tid)) {
        shares.entry(run.tid).or_default().running_ns += length(run.start, run.end);
    }
    for wait in &waits.all {
        let share = shares.entry(wait.tid).or_default();
        share.asleep_ns += length(wait.start, wait.woken);
        share.ready_ns += length(wait.woken, wait.end);
    }
    let mut shares = Vec::from_iter(shares);
    shares.sort_by_key(|(tid, share)| (Reverse(share.running_ns), *tid));
    let named = |(tid, share): (u32, ThreadShare)| {
        let pid = schedule.threads.get(&tid).map_or(0, |thread| thread.pid);
        ThreadShare { pid, tid, comm: comm(waits.trace, tid), ..share }
    };
    shares.into_iter().take(MOST_THREADS).map(named).collect()
}

pub fn dependencies(trace: &Trace, ledger: &Ledger) -> Vec<Dependency> {
    let mut named = BTreeMap::<_, f64>::new();
    for ((waiter, waker, resource), ns) in &ledger.dependencies {
        let key = (comm(trace, *waiter), comm(trace, *waker), &trace.resources[*resource].name);
        *named.entry(key).or_default() += ns;
    }
    let dependency = |((waiter, waker, on), ns): ((_, _, &String), f64)| Dependency {
        waiter,
        waker,
        on: on.clone(),
        core_ns: ns as u64,
    };
    let mut dependencies = Vec::from_iter(named.into_iter().map(dependency));
    dependencies.sort_by_key(|dependency| Reverse(dependency.core_ns));
    dependencies.truncate(MOST_DEPENDENCIES);
    dependencies
}

/// One for each line, with the stack of the first sample there.
pub fn hotspots(waits: &Waits, sample_ns: u64) -> Vec<Hotspot> {
    let mut lines = BTreeMap::new();
    for (_, sample) in waits.samples() {
        let site = &waits.trace.sites[sample.site].site;
        let new = || Hotspot {
            site: site.clone(),
            samples: 0,
            cpu_ns: 0,
            spinning_ns: 0,
            streaming_ns: 0,
        };
        let line = lines.entry((&site.function, &site.source)).or_insert_with(new);
        line.samples += 1;
        line.cpu_ns += sample_ns;
        line.spinning_ns += sample_ns * u64::from(matches!(sample.state, CpuState::Spinning(_)));
        line.streaming_ns += sample_ns * u64::from(sample.is_streaming);
    }
    let mut hotspots = Vec::from_iter(lines.into_values());
    hotspots.sort_by_key(|hotspot| Reverse(hotspot.samples));
    hotspots.truncate(MOST_HOTSPOTS);
    hotspots
}
