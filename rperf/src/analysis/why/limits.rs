//! How full each serial resource is. One that a share `s` of the work passes through lets no machine
//! keep more than `1 / s` cores at work.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Context;
use super::blame::rolled_up;
use super::cpu_use::Use;
use super::jobs::{self, Job};
use super::ledger::{Account, Charge, Root, largest};
use super::rows::{Row, name_of_job};
use crate::analysis::locks;
use crate::analysis::rollup::{self, Weighted};
use crate::reports::why::report::{COLLECTION, Cause, Gain, Kind, Limit, Loss};
use crate::trace::{ResourceId, Sample};

/// A share that rests on fewer observations is not reported.
const FEWEST: f64 = 5.0;
const MOST_LIMITS: usize = 8;
const MOST_CULPRITS: usize = 10;
/// A job belongs to one thread if that runs this share of it.
const ONE_THREAD: f64 = 0.85;

struct Found {
    kind: Kind,
    name: String,
    /// Of the work.
    share: f64,
    observations: f64,
    /// By how many times the method may be off, apart from chance.
    error: f64,
    sites: Vec<Weighted>,
}

/// Fullest first, and up to how many cores a limit would have shown.
pub fn limits(context: &Context, rows: &[Row], causes: &[Cause]) -> (Vec<Limit>, Option<f64>) {
    let samples = context.cpu.work().count() as f64;
    if context.subject.cpu_time.is_none() || !context.trace.has_stacks || samples < 10.0 * FEWEST {
        return (Vec::new(), None);
    }
    let mut found = held_locks(context);
    let known = FxHashSet::from_iter(found.iter().map(|it| it.name.clone()));
    // A word shows nothing of a holder that sleeps, so the waits may tell of more.
    let is_new = |(it, has_sleeping_holder): &(Found, bool)| {
        *has_sleeping_holder || !known.contains(&it.name)
    };
    found.extend(awaited_locks(context).into_iter().filter(is_new).map(|it| it.0));
    found.extend(
        serial_phases(context, causes, samples).into_iter().chain(single_threads(context, samples)),
    );
    found
        .extend(serial_collection(context, samples).into_iter().chain(hot_lines(context, samples)));
    found.extend(rows.iter().filter_map(|row| full_already(context, row, causes, samples)));
    found.retain(|it| it.observations >= FEWEST && it.share > 0.0);
    found.sort_by(|a, b| b.share.total_cmp(&a.share));
    let mut names = FxHashSet::default();
    found.retain(|it| names.insert(it.name.clone()));
    // It can use at least the cores that it did use.
    let in_use = samples * context.cpu.each_ns / context.trace.duration_ns() as f64;
    let limit = |Found { kind, name, share, observations, error, sites }: Found| {
        let (likely, chance) =
            (1.0 / share, 1.0 + 2.0 * ((1.0 - share).max(0.0) / observations).sqrt());
        let mut culprits = rolled_up(context.trace, sites, None);
        culprits.truncate(MOST_CULPRITS);
        let low = (likely / chance / error).max(likely.min(in_use.max(1.0)));
        Limit {
            kind,
            name,
            culprits,
            max_cores: Gain { low, likely, high: likely * chance * error },
        }
    };
    (
        found.into_iter().take(MOST_LIMITS).map(limit).collect(),
        Some((samples / (2.0 * FEWEST)).floor()),
    )
}

fn sites<'a>(context: &Context, samples: impl IntoIterator<Item = &'a Sample>) -> Vec<Weighted> {
    samples.into_iter().map(|sample| (sample.site, context.cpu.each_ns)).collect()
}

/// A lock that takes a third of the usable cores already, or a stage that others wait for.
fn full_already(context: &Context, row: &Row, causes: &[Cause], all: f64) -> Option<Found> {
    let gain =
        causes.iter().find(|it| (it.kind, &it.name) == (row.kind, &row.name) && !it.minor)?.gain?;
    let share = match row.kind {
        Kind::Lock if gain.likely >= 1.5 => {
            context.trace.duration_ns() as f64 / (all * context.cpu.each_ns)
        }
        Kind::Producer => row.job_samples as f64 / all,
        _ => return None,
    };
    let sites = row.charges.iter().filter_map(|it| Some((it.culprit_site()?, it.ns))).collect();
    Some(Found {
        kind: row.kind,
        name: row.name.clone(),
        share,
        observations: all,
        error: 1.2,
        sites,
    })
}

/// By reading their words at each sample.
fn held_locks(context: &Context) -> Vec<Found> {
    let trace = context.trace;
    let found = |held: locks::Held| Found {
        kind: Kind::Lock,
        name: trace.resources[held.resource].name.clone(),
        share: held.share,
        observations: held.share * f64::from(held.looks),
        error: if held.has_owner { 1.05 } else { 1.15 },
        sites: sites(context, held.holders.iter().map(|index| &trace.samples[*index])),
    };
    locks::held(trace).into_iter().map(found).collect()
}

/// By their waits, each with whether its holder mostly sleeps. A lock that is held for a share `u` of
/// the time, by `n` threads that come at random, has a waiter for about `(n - 1) u² / 3` of it.
fn awaited_locks(context: &Context) -> Vec<(Found, bool)> {
    #[derive(Default)]
    struct Seen {
        awaited: f64,
        held: f64,
        asleep: f64,
        count: f64,
        sites: Vec<Weighted>,
    }
    let mut locks = BTreeMap::<(ResourceId, u64), Seen>::new();
    for instant in &context.instants.all {
        let mut queues = FxHashSet::default();
        for (wait, point) in instant.claims.iter().filter_map(|it| Some((it, it.point?))) {
            if !context.purposes.is_turn(point.resource)
                || !queues.insert((point.resource, point.queue))
            {
                continue;
            }
            let root = context.roots.of_sleeper(wait, instant.time, true);
            let seen = locks.entry((point.resource, point.queue)).or_default();
            seen.awaited += instant.weight_ns;
            // With a core for each thread, a holder would not wait for one.
            if let Some(holder) =
                root.culprit.filter(|_| root.account == Account::Turn(point.resource))
            {
                (seen.held, seen.count) = (seen.held + instant.weight_ns, seen.count + 1.0);
                seen.asleep += if holder.waits_for.is_some() { instant.weight_ns } else { 0.0 };
                seen.sites.extend(holder.site.map(|site| (site, instant.weight_ns)));
            }
        }
    }
    let duration = context.trace.duration_ns() as f64;
    let work = context.cpu.work().count() as f64 * context.cpu.each_ns / duration;
    let rivals = context.instants.mean(|it| it.running.len() as f64).max(2.0) - 1.0;
    let found = |((id, _), seen): ((ResourceId, u64), Seen)| {
        let utilisation =
            (seen.held / seen.awaited).min((3.0 * seen.held / duration / rivals).sqrt());
        // The less often it has a waiter, the more rests on the formula.
        let error = 2.0 - 0.8 * (seen.awaited / duration).min(1.0);
        let name = context.names[id].clone();
        (
            Found {
                kind: Kind::Lock,
                name,
                share: utilisation / work,
                observations: seen.count,
                error,
                sites: seen.sites,
            },
            2.0 * seen.asleep > seen.held,
        )
    };
    locks.into_iter().map(found).collect()
}

/// The code of a job that runs while no other thread could.
fn serial_phases(context: &Context, causes: &[Cause], all: f64) -> Vec<Found> {
    let alone = |sample: &Sample| {
        let index = context.instants.nearest(sample.time).filter(|_| context.loads.is_none())?;
        let instant = &context.instants.all[index];
        let is_output =
            |wait: &&crate::trace::Wait| context.purposes.of(wait) == Some(Account::Running);
        let is_alone = instant.running.len() + instant.ready.len() <= 1
            && instant.claims.iter().all(is_output);
        let root = Root::of(Account::Running).blaming(sample.tid, Some(sample.site));
        (is_alone && context.cpu.beside(sample).next().is_none())
            .then(|| Charge::new(root, Loss::Idle, Some(index), context.cpu.each_ns))
    };
    let has_imbalance = causes.iter().any(|it| it.kind == Kind::Imbalance && !it.minor);
    let found = |(job, charges): (Job, Vec<Charge>)| {
        // The last of equals ends alone by chance, and would do so sooner with less to do.
        let is_shared = !belongs_to_one_thread(context, &job) && matches!(job, Job::Function(_));
        let ran_alone =
            2 * charges.len() > context.cpu.work().filter(|it| job.runs(context, it)).count();
        let kind = if is_shared && !ran_alone {
            has_imbalance.then_some(Kind::Imbalance)?
        } else {
            Kind::Serial
        };
        let (observations, name) = (charges.len() as f64, name_of_job(context, &job, &charges).0);
        let sites = charges.iter().filter_map(|it| Some((it.culprit_site()?, it.ns))).collect();
        Some(Found { kind, name, share: observations / all, observations, error: 1.05, sites })
    };
    jobs::split(context, context.cpu.work().filter_map(alone).collect())
        .into_iter()
        .filter_map(found)
        .collect()
}

fn belongs_to_one_thread(context: &Context, job: &Job) -> bool {
    let runners = context
        .cpu
        .work()
        .filter(|it| job.runs(context, it))
        .map(|it| (it.task.unwrap_or(it.tid), 1.0));
    largest(runners).is_some_and(|(_, share)| share >= ONE_THREAD)
}

/// A thread with a job of its own that others hand work to or take it from, such as a producer, an
/// event loop or a log writer.
fn single_threads(context: &Context, all: f64) -> Vec<Found> {
    let mut by_actor = BTreeMap::<u32, Vec<&Sample>>::new();
    context
        .cpu
        .work()
        .for_each(|it| by_actor.entry(it.task.unwrap_or(it.tid)).or_default().push(it));
    let mut hand_offs = FxHashMap::<u32, f64>::default();
    for wait in
        context.graph.waits.iter().filter(|it| context.purposes.of(it) == Some(Account::Running))
    {
        [Some(wait.tid), context.graph.waker(wait)]
            .into_iter()
            .flatten()
            .for_each(|it| *hand_offs.entry(it).or_default() += 1.0);
    }
    let mut by_actor = Vec::from_iter(by_actor);
    by_actor.sort_by_key(|(_, samples)| std::cmp::Reverse(samples.len()));
    let found = |(actor, samples): (u32, Vec<&Sample>)| {
        let observations = samples.len() as f64;
        let serves_all = context.loads.is_some() && 2.0 * observations > all;
        // No number of cores makes a job shorter than one of its steps.
        let is_step = context.programs.are_several && context.loads.is_none();
        (serves_all
            || is_step
            || hand_offs.get(&actor).is_some_and(|count| *count >= 4.0 * FEWEST))
        .then_some(())?;
        let (sites, pid) = (sites(context, samples), context.graph.pid(actor));
        let (job, name) = match context.programs.are_several {
            true => (Job::Program(context.programs.of(pid)?), context.programs.label(pid)?),
            false => {
                let function = rollup::parts(context.trace, sites.clone()).first()?.function?;
                (Job::Function(function), context.trace.function_name(function).into())
            }
        };
        let is_in_job = |it: &&Sample| {
            if is_step { context.graph.pid(it.tid) == pid } else { job.runs(context, it) }
        };
        let runners =
            context.cpu.work().filter(is_in_job).map(|it| (it.task.unwrap_or(it.tid), 1.0));
        largest(runners).filter(|(runner, share)| *runner == actor && *share >= ONE_THREAD)?;
        Some(Found {
            kind: Kind::Producer,
            name,
            share: observations / all,
            observations,
            error: 1.05,
            sites,
        })
    };
    by_actor.into_iter().take(4 * MOST_LIMITS).filter_map(found).collect()
}

/// The part of the pauses in which one thread collects, and nothing else runs.
fn serial_collection(context: &Context, all: f64) -> Option<Found> {
    let collecting =
        context.cpu.all.iter().filter(|(_, used)| *used == Use::Wasted(Account::Collection));
    let is_paused = |sample: &Sample| {
        let claims = context
            .instants
            .nearest(sample.time)
            .map_or(&[][..], |at| &context.instants.all[at].claims);
        claims.iter().any(|wait| context.purposes.of(wait) == Some(Account::Collection))
    };
    let alone = collecting
        .filter(|(it, _)| context.cpu.at(it.time).len() == 1 && is_paused(it))
        .count() as f64;
    let found = Found {
        kind: Kind::Gc,
        name: COLLECTION.into(),
        share: alone / (all + alone),
        observations: alone,
        error: 1.3,
        sites: Vec::new(),
    };
    (context.subject.cpus.len() > 1).then_some(found)
}

/// A line moves to one core at a time, so the time that its transfers take is serial. On more cores
/// more of the writes need one, which this run cannot show.
fn hot_lines(context: &Context, all: f64) -> Vec<Found> {
    let lines = context
        .trace
        .shared_lines
        .iter()
        .filter(|line| line.resource.is_none() && super::busy::is_charged(context, line));
    let found = |line: &crate::trace::SharedLine| {
        let observations = line.cost_ns as f64 / context.cpu.each_ns;
        let waiting = context.parallelism_of_work.max(2) as f64;
        let sites = line.sites.iter().map(|(site, weight)| (*site, *weight as f64)).collect();
        Found {
            kind: line.kind,
            name: line.name.clone(),
            share: observations / waiting / (all - observations).max(FEWEST),
            observations,
            error: 2.0,
            sites,
        }
    };
    lines.map(found).collect()
}
