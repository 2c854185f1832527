//! Accounts for a subject's cores × time.
//!
//! [`cpu_use`] says what each sample went to, [`purposes`] what each wait was for, and [`demand`]
//! whether any work waited. [`idle`] follows the waits at each of the [`instants`] to their
//! [`roots`] and charges the idle cores, and [`busy`] charges those that ran in vain. [`rows`] makes
//! one row of each root, which gets its [`evidence`], [`advice`] and [`gain`].

mod advice;
mod blame;
mod breakdown;
mod busy;
pub mod conclusion;
mod cpu_use;
mod delays;
mod demand;
mod evidence;
pub mod forecast;
mod gain;
mod idle;
mod instants;
mod jobs;
mod ledger;
mod limits;
mod peers;
mod polling;
mod purposes;
#[cfg(test)]
mod recorded;
mod roots;
mod rows;
mod steps;
mod subjects;
#[cfg(test)]
mod tests;
mod time_index;

use rustc_hash::{FxHashMap, FxHashSet};

use self::conclusion::conclude;
use self::cpu_use::{CpuUse, Use};
use self::demand::Load;
use self::instants::Instants;
use self::ledger::{Account, Charge, Root};
use self::purposes::Purposes;
use self::roots::Roots;
use self::steps::Programs;
use self::subjects::Subject;
use super::graph::Graph;
use super::turns::{self, Verdict};
use super::{latency, locks};
use crate::reports::why::report::{Kind, Loss, Report, SCHEMA};
use crate::schema::Header;
use crate::symbols::{gaps, is_address};
use crate::trace::{Attachments, CpuState, Primitive, Trace, Wait};

/// `/proc/stat` counts steal time in ticks of this length.
const STEAL_TICK_NS: f64 = 1e7;

/// What is known of a subject before any core is charged.
struct Context<'a> {
    trace: &'a Trace,
    subject: &'a Subject,
    graph: &'a Graph<'a>,
    cpu: &'a CpuUse<'a>,
    purposes: &'a Purposes<'a>,
    roots: &'a Roots<'a>,
    instants: &'a Instants<'a>,
    /// By instant, if the subject is a server.
    loads: Option<Vec<Load>>,
    programs: &'a Programs<'a>,
    /// By resource. None is an address.
    names: Vec<String>,
    /// How many cores its threads can keep busy, and how many they do with useful work.
    parallelism: usize,
    parallelism_of_work: usize,
}

pub fn why(trace: &Trace) -> Report {
    let verdicts = turns::classify(trace);
    let lock = locks::report(trace, &verdicts);
    let deadlocks = lock.iter().flat_map(|report| &report.deadlocks);
    let deadlocked = deadlocks.flat_map(|it| &it.threads).map(|thread| thread.tid).collect();
    let subject = Subject { deadlocked, ..subjects::whole(trace) };
    let Attachments { counters, c2c, .. } = trace.attachments.clone();
    let requests = latency::summary(trace);
    let mut report =
        Report { counters, lock, c2c, requests, ..analyse(trace, &subject, &verdicts) };
    if report.instants < conclusion::FEW_INSTANTS {
        let short =
            "the run was too short for more than a rough budget; measure for a second or more";
        report.header.warn(short);
    }
    if subject.actors.is_empty() {
        report
            .header
            .cannot_judge("the target had no thread in this time, so there was nothing to measure");
    }
    report.ranking =
        trace.ranking.iter().flat_map(|it| subjects::ranking(trace, it, &verdicts)).collect();
    conclude(&mut report);
    let causes = report.causes.iter().filter(|cause| !cause.minor);
    let shown = causes
        .flat_map(|it| [it.culprits.first(), it.waiters.first()])
        .flatten()
        .map(|it| &it.site);
    let gap =
        gaps::warning_for(&trace.symbol_gaps, shown.chain(report.work.first().map(|it| &it.site)));
    report.header.warnings.retain(|warning| !gaps::is_gap_warning(warning));
    report.header.warnings.extend(gap);
    report
}

fn analyse(trace: &Trace, subject: &Subject, verdicts: &[Verdict]) -> Report {
    let (cores, duration_ns) = (subject.cpus.len(), trace.duration_ns());
    let capacity = cores as u64 * duration_ns;
    let graph = &Graph::new(trace, subject.actors.iter().copied());
    let mut cpu = CpuUse::new(graph, subject);
    let purposes = &Purposes::new(graph, &cpu, verdicts);
    let instants = &Instants::new(purposes, subject, &cpu);

    let estimate = instants.mean(|it| it.running.len() as f64) * duration_ns as f64;
    let (run_ns, cpu_ns) =
        subject.cpu_time.map_or((estimate, estimate), |it| (it.run_ns as f64, it.cpu_ns as f64));
    let cpu_ns = cpu_ns.min(capacity as f64);
    let own_ns = subject.cpu_time.map_or(0.0, |_| cpu_ns.min(trace.schedule.own_ns as f64));
    cpu.scale_to(trace, cpu_ns - own_ns);
    // While a thread was on a CPU, what the kernel did not charge it for was taken from it.
    let taken = (run_ns.min(capacity as f64) - cpu_ns).max(0.0);
    let stolen =
        taken.min(subject.steal_ns as f64 + STEAL_TICK_NS * subject.steal_ns.min(1) as f64);

    let context = &Context {
        trace,
        subject,
        graph,
        cpu: &cpu,
        purposes,
        roots: &Roots::new(purposes, &cpu, subject),
        instants,
        loads: demand::of_server(purposes, instants).filter(|_| subject.cpu_time.is_some()),
        names: resource_names(graph),
        programs: &Programs::new(graph),
        parallelism: instants.parallelism().min(threads_for_tasks(purposes, &cpu)).min(cores),
        parallelism_of_work: parallelism_of_work(&cpu),
    };
    let mut charges = idle::charge(context, capacity as f64 - cpu_ns - taken);
    charges.extend(busy::charge(context, &charges, cpu_ns - own_ns));
    charges.push(Charge::new(Root::of(Account::Probes), Loss::InKernel, None, own_ns));
    for (account, ns) in [(Account::Steal, stolen), (Account::Interrupts, taken - stolen)] {
        charges.push(Charge::new(Root::of(account), Loss::Taken, None, ns));
    }
    let dependencies = breakdown::dependencies(context, &charges);
    let rows = rows::rows(context, charges);
    let mut report = Report {
        header: Header { schema: SCHEMA.into(), duration_ns, ..trace.header.clone() },
        cores: cores as u32,
        timeline: breakdown::slices(context, &rows),
        threads: breakdown::threads(context),
        dependencies,
        on_cpu: breakdown::hotspots(context),
        work: breakdown::work(context),
        notes: evidence::notes(context),
        // A server has no end that a path could lead to.
        steps: if context.loads.is_some() {
            Vec::new()
        } else {
            context.programs.critical_path(graph)
        },
        instants: instants.all.len() as u64,
        samples: cpu.all.len() as u64,
        causes: gain::causes(context, &rows),
        ..Report::default()
    };
    (report.limits, report.limit_horizon) = limits::limits(context, &rows, &report.causes);
    for cause in &report.causes {
        *report.budget_ns.entry(cause.kind).or_default() += cause.core_ns;
    }
    report.budget_ns.insert(Kind::Work, capacity.saturating_sub(report.budget_ns.values().sum()));
    conclude(&mut report);
    report
}

/// One that goes by an address in stripped code is called after where it is waited on.
fn resource_names(graph: &Graph) -> Vec<String> {
    let trace = graph.trace;
    let mut names = Vec::from_iter(trace.resources.iter().map(|it| it.name.clone()));
    let spins = trace.samples.iter().filter_map(|it| match it.state {
        CpuState::Spinning(id) | CpuState::Calling(id) => Some((id, it.site)),
        _ => None,
    });
    let sleeps = graph.waits.iter().filter_map(|it| it.point).map(|it| (it.resource, it.site));
    let mut unnamed = FxHashSet::from_iter((0..names.len()).filter(|id| is_address(&names[*id])));
    for (id, site) in sleeps.chain(spins).filter(|(id, _)| unnamed.remove(id)) {
        let function = trace.sites[site].site.function.as_deref().unwrap_or("unknown code");
        names[id] = match trace.resources[id].primitive {
            Primitive::Timer => function.into(),
            _ => format!("{function}()"),
        };
    }
    names
}

/// However many tasks wait, they can use only the threads that run tasks or are parked for them.
fn threads_for_tasks(purposes: &Purposes, cpu: &CpuUse) -> usize {
    let graph = purposes.graph;
    if graph.trace.tasks.is_empty() {
        return usize::MAX;
    }
    let mut samples = FxHashMap::<u32, usize>::default();
    cpu.work().for_each(|sample| *samples.entry(sample.tid).or_default() += 1);
    let least = samples.values().sum::<usize>() / 50;
    samples.retain(|_, count| *count > least);
    let is_parked = |wait: &&&Wait| graph.primitive(wait) == Some(Primitive::Pool);
    let parked = graph.waits.iter().filter(is_parked).map(|wait| wait.tid);
    FxHashSet::from_iter(samples.into_keys().chain(parked)).len().max(1)
}

/// The 90th percentile of how many threads work at once.
fn parallelism_of_work(cpu: &CpuUse) -> usize {
    let working = |time| cpu.at(time).iter().filter(|(_, used)| *used == Use::Work).count();
    let step = cpu.all.len().div_ceil(1024).max(1);
    let mut counts = Vec::from_iter(cpu.work().step_by(step).map(|sample| working(sample.time)));
    counts.sort_unstable();
    counts.get(counts.len() * 9 / 10).copied().unwrap_or(1)
}
