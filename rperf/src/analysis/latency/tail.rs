//! Compares the paths of slow jobs with those of usual ones.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::jobs::Job;
use super::path::{OTHER_REQUESTS, PARKED, Paths, Root};
use super::summary::SLOW_FACTOR;
use crate::analysis::rollup;
use crate::schema::Kind;
use crate::trace::{FunctionId, Trace};

/// All slow jobs together are looked at about this often, and one at most `MOST_STEPS` times.
const ALL_STEPS: usize = 50_000;
const MOST_STEPS: usize = 64;
const MOST_USUAL_JOBS: usize = 4000;
/// About a millisecond.
const FINEST_SHIFT: u32 = 20;
/// A job that waits this share of its time for an event is a long poll.
const PARKED_SHARE: f64 = 0.25;
/// A long piece of work is named after the deepest function that has this share of it.
const NEARLY_ALL: f64 = 0.8;
/// The backlog that a stall leaves is taken to last at most this many times as long as it did.
const LONGEST_BACKLOG: u64 = 10;

pub type Key<'a> = (Kind, Cow<'a, str>);

pub struct Step<'a> {
    pub time: u64,
    /// The part of the job that it stands for.
    pub ns: f64,
    pub root: Root<'a>,
    /// The stall whose backlog this was, if it was.
    pub after: Option<Key<'a>>,
}

pub struct Path<'a> {
    pub job: Job,
    pub steps: Vec<Step<'a>>,
}

impl<'a> Step<'a> {
    pub fn own_key(&self) -> Key<'a> {
        (self.root.kind, self.root.name.clone())
    }

    /// What it is charged to.
    pub fn key(&self) -> Key<'a> {
        self.after.clone().unwrap_or_else(|| self.own_key())
    }

    /// Whether what it waited for was long in itself, and not one of many short things in a row.
    pub fn is_stall(&self, job: &Job) -> bool {
        self.root.kind != PARKED && 2 * self.root.span_ns >= job.slow_ns
    }
}

impl<'a> Path<'a> {
    fn time_in(&self, is_it: impl Fn(&Step) -> bool) -> f64 {
        self.steps.iter().filter(|step| is_it(step)).map(|step| step.ns).sum()
    }

    /// A long poll, or a message that needed no answer.
    pub fn is_parked(&self) -> bool {
        let (job, all) = (&self.job, self.time_in(|_| true));
        let parked = self.time_in(|step| step.root.kind == PARKED);
        let stalled = self.time_in(|step| step.is_stall(job));
        let may_need_no_answer = job.exchange.is_open && job.exchange.read_at < job.exchange.end;
        (parked >= PARKED_SHARE * all && parked > stalled)
            || (may_need_no_answer && 2.0 * stalled < all)
    }

    /// What it spent most on, and how long.
    pub fn largest(&self) -> Option<(Key<'a>, f64)> {
        heaviest(self.steps.iter().map(|step| (step.key(), step.ns)))
    }
}

pub fn heaviest<K: Ord>(items: impl Iterator<Item = (K, f64)>) -> Option<(K, f64)> {
    let mut totals = BTreeMap::<K, f64>::new();
    items.for_each(|(key, weight)| *totals.entry(key).or_default() += weight);
    totals.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The instants within a job at which every thread's state is known: at most `most` of them, and
/// the time between two.
fn instants(trace: &Trace, job: &Job, most: usize, least_step: u64) -> (Vec<u64>, u64) {
    let schedule = &trace.schedule;
    let has_grid = schedule.complete.is_empty();
    let shift = if has_grid { schedule.grid_shift } else { FINEST_SHIFT };
    let step = 1 << shift.max(least_step.max(1).ilog2()).clamp(FINEST_SHIFT, 40);
    let start = job.exchange.start.max(schedule.window.start) / step + 1;
    let end = job.exchange.end.min(schedule.window.end).div_ceil(step);
    // Windows lie at the multiples of powers of two.
    let stride = (end.saturating_sub(start)).div_ceil(most as u64).max(1).next_power_of_two();
    let times = (start.next_multiple_of(stride)..end).step_by(stride as usize).map(|it| it * step);
    (times.filter(|time| has_grid || schedule.is_complete_at(*time)).collect(), step * stride)
}

/// The paths of the slow jobs, in order of their start.
pub fn slow_paths<'a>(paths: &Paths<'a>, jobs: &[Job]) -> Vec<Path<'a>> {
    let (trace, mut slow) =
        (paths.graph.trace, Vec::from_iter(jobs.iter().filter(|it| it.is_slow())));
    slow.sort_by_key(|job| job.exchange.start);
    let most = (ALL_STEPS / slow.len().max(1)).clamp(4, MOST_STEPS);
    let path = |job: &Job| {
        let (times, _) = instants(trace, job, most, 0);
        let start = job.exchange.start.max(trace.schedule.window.start);
        let ns = job.exchange.end.saturating_sub(start) as f64 / times.len().max(1) as f64;
        let step = |time: &u64| Step { time: *time, ns, root: paths.root(job, *time), after: None };
        let mut steps = Vec::from_iter(times.iter().map(step));
        if steps.is_empty() {
            steps.push(Step { time: start, ns, root: Root::unexplained(), after: None });
        }
        Path { job: *job, steps }
    };
    slow.into_iter().map(path).collect()
}

/// Of some of the jobs that are not slow. Each step has the time that it adds to their average.
pub fn usual_paths<'a>(paths: &Paths<'a>, jobs: &[Job]) -> Vec<Path<'a>> {
    let mut usual = Vec::from_iter(jobs.iter().filter(|it| !it.is_slow() && !it.exchange.is_open));
    // The few that met the end of a stall would have most of the time.
    let median =
        paths.graph.trace.requests.listeners.iter().filter_map(|it| it.totals.percentile(50)).max();
    usual.retain(|it| {
        !it.is_request
            || median.is_none_or(|median| it.exchange.duration_ns() / SLOW_FACTOR <= median)
    });
    let chosen = usual.iter().step_by(usual.len().div_ceil(MOST_USUAL_JOBS).max(1));
    let all: f64 = chosen.clone().map(|job| job.weight).sum();
    let path = |job: &&Job| {
        // A short job has a sample only at the clock's ticks.
        let (times, each_ns) = instants(paths.graph.trace, job, 4, paths.graph.trace.sample_ns);
        let ns = each_ns as f64 * job.weight / all;
        let step = |time: u64| Step { time, ns, root: paths.root(job, time), after: None };
        Path { job: **job, steps: times.into_iter().map(step).collect() }
    };
    chosen.map(path).collect()
}

/// Names running code by the function that it rolls up to. Code that is one request's own work and
/// keeps others queued gets the kind that has more of its time.
pub fn name_code<'a>(trace: &'a Trace, paths: &mut [Path<'a>]) {
    // The steps in one long piece of work all have its length, and the short ones are taken together.
    let mut pieces = BTreeMap::<Option<u64>, Vec<(&mut Root, f64)>>::new();
    for Path { job, steps } in paths {
        for step in steps.iter_mut().filter(|step| step.root.name.is_empty()) {
            let piece = step.is_stall(job).then_some(step.root.span_ns);
            match piece.is_none() && step.root.kind == Kind::Queued {
                true => step.root.name = OTHER_REQUESTS.into(),
                false => {
                    pieces.entry(piece).or_default().push((&mut step.root, step.ns * job.weight))
                }
            }
        }
    }
    let sites = |roots: &[(&mut Root, f64)]| {
        Vec::from_iter(roots.iter().filter_map(|(root, ns)| Some((root.culprit?, *ns))))
    };
    let (mut named, mut rest) = (Vec::<(&str, _)>::new(), pieces.remove(&None).unwrap_or_default());
    let mut functions = Vec::<FunctionId>::new();
    // Longest first, so that a short piece of the same work takes the same name.
    for roots in pieces.into_values().rev() {
        let sites = sites(&roots);
        let all: f64 = sites.iter().map(|(_, ns)| ns).sum();
        let is_mostly_under = |function: &FunctionId| {
            let under = sites.iter().filter(|(site, _)| rollup::is_under(trace, *site, *function));
            2.0 * under.map(|(_, ns)| ns).sum::<f64>() > all
        };
        let known = functions.iter().copied().find(is_mostly_under);
        match known.or_else(|| rollup::deepest(trace, &sites, NEARLY_ALL * all)) {
            Some(function) => {
                functions.extend(known.is_none().then_some(function));
                named.extend(roots.into_iter().map(|root| (trace.function_name(function), root)));
            }
            None => rest.extend(roots),
        }
    }
    let mut names = FxHashMap::default();
    for part in rollup::parts(trace, sites(&rest)) {
        let own = |site: usize| trace.sites[site].site.function.as_deref();
        names.extend(part.sites.iter().map(|(site, _)| (*site, part.name(trace).or(own(*site)))));
    }
    for root in rest {
        let name = root.0.culprit.and_then(|site| *names.get(&site)?);
        named.push((name.unwrap_or("code that was not sampled"), root));
    }
    let mut queued = FxHashMap::<_, f64>::default();
    for (name, (root, ns)) in &named {
        *queued.entry(*name).or_default() += if root.kind == Kind::Queued { *ns } else { -ns };
    }
    for (name, (root, _)) in named {
        root.kind = if queued[name] > 0.0 { Kind::Queued } else { Kind::Work };
        root.name = name.into();
    }
}

/// The runs of slow jobs that overlap. `paths` are in order of their start.
pub fn episodes<'p, 'a>(paths: &'p mut [Path<'a>]) -> Vec<&'p mut [Path<'a>]> {
    let mut end = 0;
    let overlap = |last: &Path, next: &Path| {
        end = last.job.exchange.end.max(end);
        next.job.exchange.start <= end
    };
    paths.chunk_by_mut(overlap).collect()
}

/// Requests pile up during a stall, and then queue for each other. That is charged to the stall.
pub fn charge_backlog(episode: &mut [Path]) {
    let steps = episode.iter_mut().flat_map(|Path { job, steps }| {
        let job = &*job;
        steps.iter_mut().map(move |step| (step.is_stall(job), step))
    });
    let mut steps = Vec::from_iter(steps);
    steps.sort_by_key(|(is_stall, step)| (step.time, !is_stall));
    let mut totals = FxHashMap::<Key, f64>::default();
    // The heaviest stall so far: its key, its total, and until when its backlog may last.
    let mut stall: Option<(Key, f64, u64)> = None;
    for (is_stall, step) in steps {
        stall.take_if(|(.., until)| *until < step.time).inspect(|_| totals.clear());
        if !is_stall {
            step.after = stall.as_ref().map(|it| it.0.clone()).filter(|key| *key != step.own_key());
            continue;
        }
        let total = totals.entry(step.own_key()).or_default();
        *total += step.ns;
        if stall.as_ref().is_none_or(|it| *total >= it.1) {
            let until = step.time.saturating_add(step.root.span_ns.saturating_mul(LONGEST_BACKLOG));
            stall = Some((step.own_key(), *total, until));
        }
    }
}
