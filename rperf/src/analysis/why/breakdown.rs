//! The views beside the causes: by time, by thread, by who waits for whom, and by function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Context;
use super::cpu_use::Use;
use super::ledger::{Account, Charge};
use super::rows::Row;
use crate::analysis::rollup;
use crate::process::comm::thread_name;
use crate::reports::why::report::{
    Budget, COLLECTION, Dependency, Hotspot, Kind, Loss, Slice, ThreadShare, Work,
};
use crate::reports::why::sites::describe;
use crate::schema::Site;
use crate::trace::schedule::ActorId;
use crate::trace::{FIRST_TASK, Sample};

const MOST_SLICES: usize = 80;
/// A slice of fewer instants would be noise.
const FEWEST_INSTANTS: usize = 8;
const MOST_THREADS: usize = 256;
const MOST_DEPENDENCIES: usize = 64;
const MOST_HOTSPOTS: usize = 256;
const MOST_WORK: usize = 16;

pub fn slices(context: &Context, rows: &[Row]) -> Vec<Slice> {
    let (instants, duration) = (&context.instants.all, context.trace.duration_ns());
    let count = (instants.len() / FEWEST_INSTANTS).clamp(1, MOST_SLICES);
    let mut losses = vec![BTreeMap::<Kind, f64>::new(); count];
    let slice_of = |instant: usize| {
        let elapsed = instants[instant].time.saturating_sub(context.trace.schedule.window.start);
        ((elapsed as f64 / duration as f64 * count as f64) as usize).min(count - 1)
    };
    for (kind, charge) in rows.iter().flat_map(|row| row.charges.iter().map(|it| (row.kind, it))) {
        let slices = charge.instant.map(slice_of).map_or(0..count, |slice| slice..slice + 1);
        let each = charge.ns / slices.len() as f64;
        losses[slices].iter_mut().for_each(|slice| *slice.entry(kind).or_default() += each);
    }
    let slice = |losses: BTreeMap<Kind, f64>| {
        let duration_ns = duration / count as u64;
        let capacity = duration_ns * context.subject.cpus.len() as u64;
        // Samples and instants are separate estimates, and in a short slice may come to too much.
        let scale = (capacity as f64 / losses.values().sum::<f64>()).min(1.0);
        let losses = losses.into_iter().map(|(kind, ns)| (kind, (scale * ns) as u64));
        let mut budget_ns = Budget::from_iter(losses.filter(|(_, ns)| *ns > 0));
        budget_ns.insert(Kind::Work, capacity.saturating_sub(budget_ns.values().sum()));
        Slice { duration_ns, budget_ns }
    };
    losses.into_iter().map(slice).collect()
}

fn name_of(context: &Context, actor: ActorId) -> String {
    let of_thread = || {
        thread_name(
            context.trace.schedule.threads.get(&actor).map(|it| it.comm).unwrap_or_default(),
        )
    };
    context.graph.task(actor).map_or_else(of_thread, |task| task.name.clone())
}

pub fn threads(context: &Context) -> Vec<ThreadShare> {
    let (schedule, instants) = (&context.trace.schedule, context.instants);
    let before =
        Vec::from_iter([0.0].into_iter().chain(instants.all.iter().scan(0.0, |sum, it| {
            *sum += it.weight_ns;
            Some(*sum)
        })));
    let length = |start, end| {
        let within = instants.within(start, end);
        (before[within.end] - before[within.start]) as u64
    };
    let mut shares = FxHashMap::<u32, ThreadShare>::default();
    for run in schedule.runs.iter().filter(|run| context.subject.has(run.tid)) {
        shares.entry(run.tid).or_default().running_ns += length(run.start, run.end);
    }
    for wait in context.graph.waits.iter().filter(|wait| wait.tid < FIRST_TASK) {
        let share = shares.entry(wait.tid).or_default();
        share.asleep_ns += length(wait.start, wait.woken);
        share.ready_ns += length(wait.woken, wait.end);
    }
    let mut shares = Vec::from_iter(shares);
    shares.sort_by_key(|(tid, share)| (Reverse(share.running_ns), *tid));
    let named = |(tid, share): (u32, ThreadShare)| ThreadShare {
        pid: context.graph.pid(tid),
        tid,
        comm: name_of(context, tid),
        ..share
    };
    shares.into_iter().take(MOST_THREADS).map(named).collect()
}

pub fn dependencies(context: &Context, charges: &[Charge]) -> Vec<Dependency> {
    let mut totals = BTreeMap::<_, f64>::new();
    for charge in charges.iter().filter(|charge| charge.loss == Loss::Idle) {
        if let (Some((waiter, _)), Some(waker), Some(on)) =
            (charge.root.waiter, charge.root.awaited, charge.resource())
        {
            *totals.entry((waiter, waker, on)).or_default() += charge.ns;
        }
    }
    let mut named = BTreeMap::<_, f64>::new();
    for ((waiter, waker, on), ns) in totals {
        *named
            .entry((name_of(context, waiter), name_of(context, waker), &context.names[on]))
            .or_default() += ns;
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
pub fn hotspots(context: &Context) -> Vec<Hotspot> {
    let (mut lines, sample_ns) = (BTreeMap::new(), context.cpu.each_ns as u64);
    for (sample, used) in &context.cpu.all {
        let site = &context.trace.sites[sample.site].site;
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
        line.spinning_ns += sample_ns * u64::from(matches!(used, Use::Spinning(_)));
        line.streaming_ns += sample_ns * u64::from(sample.is_streaming);
    }
    let mut hotspots = Vec::from_iter(lines.into_values());
    hotspots.sort_by_key(|hotspot| Reverse(hotspot.samples));
    hotspots.truncate(MOST_HOTSPOTS);
    hotspots
}

/// What the CPU time went to: the runtime's own jobs, and each of several programs or else a few functions.
pub fn work(context: &Context) -> Vec<Work> {
    let (trace, programs) = (context.trace, context.programs);
    let (mut by_name, mut by_site) =
        (BTreeMap::<&str, Vec<&Sample>>::new(), FxHashMap::<_, Vec<&Sample>>::default());
    for (sample, used) in &context.cpu.all {
        let name = match used {
            Use::Wasted(Account::Collection) => Some(COLLECTION),
            Use::Compiling => Some("the runtime's compiler"),
            _ => programs.of(context.graph.pid(sample.tid)).filter(|_| programs.are_several),
        };
        match name {
            Some(name) => by_name.entry(name).or_default().push(sample),
            None => by_site.entry(sample.site).or_default().push(sample),
        }
    }
    let work = |site: Site, samples: &[&Sample]| Work {
        site,
        cpu_ns: (samples.len() as f64 * context.cpu.each_ns) as u64,
        kernel_ns: (samples.iter().filter(|it| it.in_kernel).count() as f64 * context.cpu.each_ns)
            as u64,
    };
    let named = |name: &str| Site {
        function: Some(name.into()),
        stack: vec![name.into()],
        ..Site::default()
    };
    let mut all = Vec::from_iter(by_name.iter().map(|(name, samples)| work(named(name), samples)));
    for part in
        rollup::parts(trace, by_site.iter().map(|(site, samples)| (*site, samples.len() as f64)))
    {
        let samples =
            Vec::from_iter(part.sites.iter().flat_map(|(site, _)| &by_site[site]).copied());
        all.push(work(
            part.outline(trace, &part.sites).unwrap_or_else(|| named("other code")),
            &samples,
        ));
    }
    // Functions without symbols all go by their file's name.
    all.sort_by_cached_key(|work| (describe(&work.site, false), Reverse(work.cpu_ns)));
    all.dedup_by(|other, kept| {
        let is_same = describe(&other.site, false) == describe(&kept.site, false);
        if is_same {
            (kept.cpu_ns, kept.kernel_ns) =
                (kept.cpu_ns + other.cpu_ns, kept.kernel_ns + other.kernel_ns);
        }
        is_same
    });
    all.sort_by_key(|work| Reverse(work.cpu_ns));
    all.truncate(MOST_WORK);
    all
}
