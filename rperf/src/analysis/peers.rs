//! Tells from the code that threads run how they are related: as equals, as producer and consumer,
//! or as takers of turns.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::waits::Waits;
use crate::trace::{Call, CpuState, FunctionId, Primitive, ResourceId, Sample, Trace};

/// A share is judged on at most this many samples.
const MOST_EXAMINED: usize = 512;

/// The functions that a group of threads spends its time in.
pub struct Routine {
    /// Those on nearly every stack, innermost first.
    always: Vec<FunctionId>,
    often: FxHashSet<FunctionId>,
}

impl Routine {
    pub fn of<'a>(trace: &Trace, samples: impl Iterator<Item = &'a Sample>) -> Self {
        let samples = spread(samples.collect());
        let coverage = coverage(samples.iter().map(|sample| (trace.path(sample), 1.0)));
        let on_at_least = |share: f64| {
            let least = (share * samples.len() as f64).max(2.0);
            coverage
                .iter()
                .filter(move |(_, weight)| *weight >= least)
                .map(|(function, _)| *function)
        };
        Self { always: on_at_least(0.8).collect(), often: on_at_least(0.25).collect() }
    }

    /// Whether a stack does what these threads do. Its outer frames may differ, as the main thread's
    /// do, but sharing only a helper is not enough.
    pub fn includes(&self, path: &[Call]) -> bool {
        let is_on_path =
            |function: &&FunctionId| path.iter().any(|call| call.function == **function);
        if self.always.is_empty() {
            return self.often.iter().any(|function| is_on_path(&function));
        }
        let shared = &self.always[..self.always.iter().take_while(is_on_path).count()];
        5 * shared.len() >= 3 * self.always.len()
            || path.last().is_some_and(|outermost| shared.contains(&outermost.function))
    }

    /// The functions in which more than one thread does this.
    pub fn shared_functions(&self, waits: &Waits) -> FxHashSet<FunctionId> {
        let (mut first_runners, mut shared) = (FxHashMap::default(), FxHashSet::default());
        let paths = waits.work().map(|(_, sample)| (sample.tid, waits.trace.path(sample)));
        for (tid, path) in paths.filter(|(_, path)| self.includes(path)) {
            for call in path {
                if *first_runners.entry(call.function).or_insert(tid) != tid {
                    shared.insert(call.function);
                }
            }
        }
        shared
    }
}

/// The weight of the stacks that each function is on, innermost function first.
pub fn coverage<'a>(paths: impl Iterator<Item = (&'a [Call], f64)>) -> Vec<(FunctionId, f64)> {
    let mut totals = FxHashMap::<FunctionId, (f64, f64)>::default();
    for (path, weight) in paths {
        for (depth, call) in path.iter().enumerate() {
            if path[..depth].iter().all(|inner| inner.function != call.function) {
                let (total, depths) = totals.entry(call.function).or_default();
                (*total, *depths) = (*total + weight, *depths + weight * depth as f64);
            }
        }
    }
    let mut functions = Vec::from_iter(totals);
    let mean_depth = |(_, (total, depths)): &(_, (f64, f64))| depths / total;
    functions.sort_by(|a, b| mean_depth(a).total_cmp(&mean_depth(b)).then(a.0.cmp(&b.0)));
    functions.into_iter().map(|(function, (total, _))| (function, total)).collect()
}

fn spread<T>(items: Vec<T>) -> Vec<T> {
    let step = items.len().div_ceil(MOST_EXAMINED).max(1);
    items.into_iter().step_by(step).collect()
}

fn share_of<T>(items: Vec<T>, holds: impl Fn(&T) -> bool) -> f64 {
    let items = spread(items);
    items.iter().filter(|item| holds(item)).count() as f64 / items.len().max(1) as f64
}

/// The work that other threads did at the same moment.
fn beside<'a>(trace: &'a Trace, sample: &'a Sample) -> impl Iterator<Item = &'a Sample> {
    let others = trace.samples_around(sample.time).iter().filter(|it| it.tid != sample.tid);
    others.filter(|other| other.state == CpuState::Work)
}

/// Whether another thread was on the same job at that moment.
pub fn runs_in_parallel(trace: &Trace, sample: &Sample) -> bool {
    let job = |sample| trace.path(sample).last().map(|call| call.function);
    beside(trace, sample).any(|other| job(other) == job(sample))
}

/// Whether the waiters of a resource that is no lock by its type still take turns with it. They do
/// if they wait for each other, and never all run the awaited code at once, as a barrier's do.
pub fn take_turns(waits: &Waits, resource: ResourceId, awaited: &[usize]) -> bool {
    let (trace, usage) = (waits.trace, &waits.usage[resource]);
    let primitive = trace.resources[resource].primitive;
    if !matches!(primitive, Primitive::Semaphore | Primitive::Signal | Primitive::Stream) {
        return false;
    }
    let awaited = Vec::from_iter(awaited.iter().map(|index| &trace.samples[*index]));
    let mut wakers = usage.wakers.clone();
    if usage.wakers.is_empty() {
        awaited.iter().for_each(|sample| *wakers.entry(sample.tid).or_default() += 1);
    }
    let all = wakers.values().sum::<u64>() as f64;
    let fellows = wakers.iter().filter(|(tid, _)| usage.waiters.contains(tid)).map(|(_, ns)| *ns);
    let is_mutual = fellows.clone().sum::<u64>() as f64 > 0.6 * all
        && (fellows.max().unwrap_or(0) as f64) < 0.85 * all;

    let section = awaited_code(trace, &awaited);
    let is_inside =
        |sample: &Sample| call_site(trace.path(sample)).is_some_and(|it| section.contains(&it));
    let inside = Vec::from_iter(waits.work().map(|(_, sample)| sample).filter(|it| is_inside(it)));
    // A semaphore lets the thread that posts take it again at once, so one may do all the waking.
    let is_waiters_code = |sample: &&Sample| {
        usage.waiters.contains(&sample.tid) && awaited.iter().take(8).any(|it| it.tid != sample.tid)
    };
    let is_unfair =
        primitive == Primitive::Semaphore && share_of(inside.clone(), is_waiters_code) > 0.1;
    // A thread that is slower, or holds on longer, is waited for without waiting much itself.
    let most_awaited = wakers.iter().max_by_key(|(_, ns)| **ns).map(|(tid, _)| *tid);
    let is_a_waiters =
        |it: &&Sample| Some(it.tid) != most_awaited && usage.waiters.contains(&it.tid);
    let waiters_inside = Vec::from_iter(inside.iter().copied().filter(is_a_waiters));
    let is_exclusive = 10 * waiters_inside.len() > inside.len()
        && share_of(waiters_inside, |sample| beside(trace, sample).any(is_inside)) < 0.15;
    let participants = usage.waiters.len().min(waits.subject.cpus.len());
    let most = (3 * participants).div_ceil(4).max(2);
    let are_most_inside =
        |sample: &&Sample| 1 + beside(trace, sample).filter(|it| is_inside(it)).count() >= most;
    (is_mutual || is_unfair || is_exclusive) && share_of(inside, are_most_inside) < 0.15
}

/// One function may be called both inside a critical section and outside it.
fn call_site(path: &[Call]) -> Option<Call> {
    path.get(1).or(path.first()).copied()
}

/// The calls that most of these samples are in.
fn awaited_code(trace: &Trace, awaited: &[&Sample]) -> FxHashSet<Call> {
    let mut counts = FxHashMap::<Call, usize>::default();
    let calls = awaited.iter().filter_map(|sample| call_site(trace.path(sample)));
    calls.for_each(|call| *counts.entry(call).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(call, count)| (Reverse(*count), call.function, call.line));
    let mut covered = 0;
    let is_needed = |(_, count): &(Call, usize)| {
        covered += count;
        5 * (covered - count) < 4 * awaited.len()
    };
    counts.into_iter().take_while(is_needed).map(|(call, _)| call).collect()
}

/// Whether `producer` goes on with its own job while the waiters work. In a serial phase it would
/// wait for them, or join in.
pub fn works_alongside(
    waits: &Waits,
    producer: u32,
    (waiters, routine): (&FxHashSet<u32>, &Routine),
) -> bool {
    let trace = waits.trace;
    let is_consumers = |sample: &&Sample| sample.tid != producer && waiters.contains(&sample.tid);
    let is_producing = |sample: &&Sample| match trace
        .samples_around(sample.time)
        .iter()
        .find(|other| other.tid == producer)
    {
        Some(own) => {
            !matches!(own.state, CpuState::Spinning(_)) && !routine.includes(trace.path(own))
        }
        None => waits
            .of_thread(producer, sample.time)
            .is_some_and(|wait| sample.time > wait.woken || waits.own_waker(wait).is_none()),
    };
    share_of(waits.work().map(|(_, sample)| sample).filter(is_consumers).collect(), is_producing)
        >= 0.4
}
