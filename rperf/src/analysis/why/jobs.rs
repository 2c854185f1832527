//! Tells what kind of cause the running code is that others wait for: a serial phase, a producer,
//! or the slowest of equals.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Context;
use super::ledger::{Account, Charge, largest, total};
use super::steps::Programs;
use crate::analysis::rollup::{self, is_under};
use crate::schema::Kind;
use crate::trace::{FIRST_TASK, FunctionId, Primitive, RUNTIME_POOL, Sample, SiteId};

/// A job with less than this share of the waiting is taken for a part of the largest.
const LEAST_JOB: f64 = 0.15;
/// Code can run in parallel if this share of its samples have another beside them.
const CONCURRENT: f64 = 0.02;
pub const FEWEST_SAMPLES: usize = 3;
/// A producer goes on with its job during this share of its consumers' work.
const ALONGSIDE: f64 = 0.3;

/// The code that is waited for: a function, or where a job has several programs, one of those.
#[derive(Clone, Debug, PartialEq)]
pub enum Job<'a> {
    Function(FunctionId),
    Program(&'a str),
    Unknown,
}

pub struct Judged<'a> {
    pub job: Job<'a>,
    pub kind: Kind,
    pub evidence: String,
    /// How many samples of useful work are its own.
    pub samples: usize,
    pub charges: Vec<Charge>,
}

impl Job<'_> {
    fn has(&self, context: &Context, actor: u32, site: Option<SiteId>) -> bool {
        match self {
            Self::Function(function) => {
                site.is_some_and(|site| is_under(context.trace, site, *function))
            }
            Self::Program(name) => context.programs.of(context.graph.pid(actor)) == Some(name),
            Self::Unknown => false,
        }
    }

    pub fn runs(&self, context: &Context, sample: &Sample) -> bool {
        self.has(context, sample.tid, Some(sample.site))
    }
}

/// The jobs of the culprits, largest first.
pub fn split<'a>(context: &'a Context, charges: Vec<Charge>) -> Vec<(Job<'a>, Vec<Charge>)> {
    let (trace, programs): (_, &'a Programs) = (context.trace, context.programs);
    let culprits = || charges.iter().filter_map(|it| Some((it.root.culprit?, it.ns)));
    let mut jobs = match programs.are_several {
        true => {
            let mut weights = std::collections::BTreeMap::<&str, f64>::new();
            let named = culprits()
                .filter_map(|(it, ns)| Some((programs.of(context.graph.pid(it.actor))?, ns)));
            named.for_each(|(name, ns)| *weights.entry(name).or_default() += ns);
            Vec::from_iter(weights.into_iter().map(|(name, ns)| (Job::Program(name), ns)))
        }
        false => {
            let parts =
                rollup::parts(trace, culprits().filter_map(|(it, ns)| Some((it.site?, ns))));
            Vec::from_iter(
                parts.into_iter().filter_map(|it| Some((Job::Function(it.function?), it.weight))),
            )
        }
    };
    jobs.sort_by(|a, b| b.1.total_cmp(&a.1));
    let least = (LEAST_JOB * jobs.iter().map(|it| it.1).sum::<f64>())
        .min(jobs.first().map_or(0.0, |it| it.1));
    let mut jobs = Vec::from_iter(
        jobs.into_iter().filter(|it| it.1 >= least).map(|(job, _)| (job, Vec::new())),
    );
    jobs.extend(jobs.is_empty().then_some((Job::Unknown, Vec::new())));
    for charge in charges {
        let is_culprit =
            |job: &Job| charge.root.culprit.is_some_and(|it| job.has(context, it.actor, it.site));
        let index = jobs.iter().position(|(job, _)| is_culprit(job)).unwrap_or(0);
        jobs[index].1.push(charge);
    }
    jobs.retain(|(_, charges)| !charges.is_empty());
    jobs
}

pub fn judge<'a>(context: &'a Context, (job, charges): (Job<'a>, Vec<Charge>)) -> Judged<'a> {
    let through = |wanted: fn(Primitive) -> bool| {
        let is_it = |it: &&Charge| {
            it.resource().is_some_and(|id| wanted(context.trace.resources[id].primitive))
        };
        total(charges.iter().filter(is_it)) / total(&charges)
    };
    let waiters = FxHashSet::from_iter(charges.iter().filter_map(|it| Some(it.root.waiter?.0)));
    // Two stages of a pipeline are no equals, even if they are the same program.
    let is_stage = matches!(job, Job::Program(_))
        && through(|it| matches!(it, Primitive::Stream | Primitive::Room)) > 0.5;
    let runs = |it: &Sample| job.runs(context, it) && !(is_stage && waiters.contains(&it.tid));
    let (inside, outside): (Vec<&Sample>, Vec<&Sample>) =
        context.cpu.work().partition(|it| runs(it));
    let is_inside_beside = |sample: &Sample| context.cpu.beside(sample).any(runs);
    let examined = Vec::from_iter(inside.iter().step_by(inside.len().div_ceil(2048).max(1)));
    let together = examined.iter().filter(|sample| is_inside_beside(sample)).count();
    let percent = |part: usize, all: usize| 100.0 * part as f64 / all.max(1) as f64;
    let is_parallel =
        together as f64 >= (CONCURRENT * examined.len() as f64).max(FEWEST_SAMPLES as f64);

    let [by_waiters, waiters_other_work] = [&inside, &outside].map(|samples| {
        samples.iter().filter(|it| waiters.contains(&it.task.unwrap_or(it.tid))).count()
    });
    let is_shared = 10 * by_waiters > inside.len()
        || by_waiters > waiters_other_work
        || through(is_queue) < ALONGSIDE
        || waiters.iter().any(|it| *it >= FIRST_TASK);
    let may_produce = !(is_parallel && is_shared);
    let (kind, evidence) = if may_produce && through(|it| it == Primitive::Room) >= ALONGSIDE {
        (Kind::Producer, "The stage before it waits for room to hand work on.".into())
    } else if may_produce
        && through(is_queue) >= ALONGSIDE
        && let Some(share) = goes_on_alongside(context, (&inside, &outside), is_inside_beside)
    {
        (
            Kind::Producer,
            format!(
                "Others wait for its output, and it goes on during {:.0}% of their work.",
                100.0 * share
            ),
        )
    } else if is_parallel {
        let share = percent(together, examined.len());
        (
            Kind::Imbalance,
            format!(
                "Several threads run this code, but only {share:.0}% of its samples have another beside them."
            ),
        )
    } else {
        (
            Kind::Serial,
            format!(
                "Of its {} samples, {together} have another thread in the same code.",
                examined.len()
            ),
        )
    };
    Judged { job, kind, evidence, samples: inside.len(), charges }
}

fn is_queue(primitive: Primitive) -> bool {
    !matches!(primitive, Primitive::Barrier | Primitive::Join)
}

/// The share of the others' work during which the job goes on, if that is large. In a serial phase
/// its thread would wait for them, or join in.
fn goes_on_alongside(
    context: &Context,
    (inside, outside): (&[&Sample], &[&Sample]),
    is_inside_beside: impl Fn(&Sample) -> bool,
) -> Option<f64> {
    let producer = largest(inside.iter().map(|it| (it.task.unwrap_or(it.tid), 1.0)))?.0;
    let consumers =
        Vec::from_iter(outside.iter().filter(|it| it.task.unwrap_or(it.tid) != producer));
    let consumers = Vec::from_iter(consumers.iter().step_by(consumers.len().div_ceil(2048).max(1)));
    let is_held_back = |time: u64| {
        let wait = context.graph.wait_at(producer, time);
        wait.is_some_and(|it| {
            time > it.woken || matches!(context.purposes.of(it), Some(Account::Io(_)))
        })
    };
    let alongside =
        consumers.iter().filter(|it| is_inside_beside(it) || is_held_back(it.time)).count();
    Some(alongside as f64 / consumers.len().max(1) as f64).filter(|share| *share >= ALONGSIDE)
}

/// Threads of the program that slept through most of the run, while `charges` blame others.
pub struct Spare {
    pub count: usize,
    /// They wait in the loop from which the culprits run their job.
    pub are_equals: bool,
}

pub fn spare_threads(context: &Context, charges: &[Charge]) -> Option<Spare> {
    let (trace, graph) = (context.trace, context.graph);
    let culprits =
        Vec::from_iter(charges.iter().filter_map(|it| Some((it.culprit_site()?, it.ns))));
    let all: f64 = culprits.iter().map(|it| it.1).sum();
    let usual = rollup::coverage(trace, &culprits).into_iter().filter(|(_, ns)| 2.0 * ns > all);
    let usual = FxHashSet::from_iter(usual.map(|(function, _)| function));
    let binary = largest(culprits.iter().map(|(site, ns)| (&trace.sites[*site].site.dso, *ns)))?.0;
    let busiest = largest(charges.iter().filter_map(|it| Some((it.root.culprit?.actor, it.ns))))?.0;
    let mut asleep = FxHashMap::<_, (u64, bool)>::default();
    for (wait, point) in graph
        .waits
        .iter()
        .filter(|it| it.tid < FIRST_TASK && it.tid != busiest)
        .filter_map(|it| Some((it, it.point?)))
    {
        let (code, primitive) =
            (&trace.sites[point.site], trace.resources[point.resource].primitive);
        // Its outermost frame is any thread's start.
        let loops =
            &code.path[..code.path.len().saturating_sub(1).clamp(code.path.len().min(1), 2)];
        let is_equal = loops.iter().any(|call| usual.contains(&call.function));
        // A process's helper threads may have event loops of their own.
        let is_main = |tid: u32| graph.pid(tid) == tid;
        let is_worker = match primitive {
            Primitive::Poll | Primitive::Request => {
                is_equal && is_main(wait.tid) == is_main(busiest)
            }
            Primitive::Signal | Primitive::Semaphore | Primitive::Pool | Primitive::Barrier => {
                let is_program = code.site.dso == *binary
                    && trace.resources[point.resource].type_name != RUNTIME_POOL;
                is_equal || (context.loads.is_none() && context.parallelism == 1 && is_program)
            }
            _ => false,
        };
        if is_worker {
            let (ns, are_equals) = asleep.entry(wait.tid).or_default();
            (*ns, *are_equals) = (*ns + wait.woken - wait.start, *are_equals || is_equal);
        }
    }
    asleep.retain(|_, (ns, _)| 2 * *ns > trace.duration_ns());
    (!asleep.is_empty())
        .then(|| Spare { count: asleep.len(), are_equals: asleep.values().any(|it| it.1) })
}
