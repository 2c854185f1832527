//! The state of the subject's actors and CPUs at the instants where all of it is known.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::cpu_use::CpuUse;
use super::ledger::Account;
use super::purposes::Purposes;
use super::subjects::Subject;
use super::time_index::TimeIndex;
use crate::trace::{FIRST_TASK, Wait};

/// Each actor that runs or waits is visited at each instant, so these bound the analysis's time.
const MOST_VISITS: u64 = 1 << 20;
const INSTANTS: Range<u64> = 512..8192;
/// About two milliseconds, which is the clock's period.
const FINEST_STEP_NS: u64 = 1 << 21;
/// An instant moves by up to this much to meet a sample, which then shows what ran at it.
const NEAR_SAMPLE_NS: u64 = 200_000;
/// About ten looks at a task.
const RECENT_TURN_NS: u64 = 20_000_000;

#[derive(Clone, Default)]
pub struct Instant<'a> {
    pub time: u64,
    /// The time that it stands for.
    pub weight_ns: f64,
    /// The subject's threads on its CPUs, and the processes on the others.
    pub running: Vec<u32>,
    pub others: Vec<u32>,
    /// Threads that wait for a CPU.
    pub ready: Vec<&'a Wait>,
    /// The sleepers that could use a core.
    pub claims: Vec<&'a Wait>,
    /// How many actors those stand for, less the ones that only wait for requests.
    pub blocked: f64,
    /// Whether any actor waits for requests.
    pub is_listening: bool,
}

pub struct Instants<'a> {
    pub all: Vec<Instant<'a>>,
    /// For how long each thread was kept from a CPU by other processes.
    pub displaced: FxHashMap<u32, f64>,
    /// Each run and wait is looked up in it.
    times: TimeIndex,
}

/// A lock's waits may be shorter than the time between two looks. So a task that is found ready soon
/// after one has had another. These are the times, each with the wait that was seen.
fn unseen_turns<'a>(purposes: &Purposes<'a>) -> Vec<(&'a Wait, Range<u64>)> {
    let mut turns = Vec::new();
    for task in (FIRST_TASK..).take(purposes.graph.trace.tasks.len()) {
        let mut last_turn = None;
        for wait in purposes.graph.waits_of(task).iter().copied() {
            if wait.point.is_some() {
                last_turn = matches!(purposes.of(wait), Some(Account::Turn(_))).then_some(wait);
            } else if let Some(seen) = last_turn.filter(|it| wait.end <= it.end + RECENT_TURN_NS) {
                turns.push((seen, wait.start..wait.end));
            }
        }
    }
    turns
}

impl<'a> Instants<'a> {
    pub fn new(purposes: &Purposes<'a>, subject: &Subject, cpu: &CpuUse) -> Self {
        let (graph, trace) = (purposes.graph, purposes.graph.trace);
        let (schedule, duration) = (&trace.schedule, trace.duration_ns());
        let claims = Vec::from_iter(graph.waits.iter().filter(|it| purposes.claims_a_core(it)));
        let visited_ns = claims.iter().map(|wait| wait.woken - wait.start).sum::<u64>()
            + graph.waits.iter().map(|wait| wait.end - wait.woken).sum::<u64>()
            + subject.cpus.len() as u64 * duration;
        let step =
            (visited_ns / MOST_VISITS).min(duration / INSTANTS.start).max(duration / INSTANTS.end);
        let instant = |it: &crate::trace::schedule::Instant| {
            let mut sampled = cpu.at(it.time).iter().map(|(sample, _)| sample.time);
            let is_near = |time: &u64| {
                time.abs_diff(it.time) < NEAR_SAMPLE_NS && schedule.is_complete_at(*time)
            };
            let time = sampled.find(is_near).unwrap_or(it.time);
            Instant { time, weight_ns: it.weight_ns as f64, ..Instant::default() }
        };
        let mut all = schedule.instants(step.next_power_of_two().max(FINEST_STEP_NS));
        all.retain(|it| it.time > schedule.window.start);
        let mut all = Vec::from_iter(all.iter().map(instant));
        all.sort_by_key(|instant| instant.time);
        let times = TimeIndex::new(all.iter().map(|instant| instant.time).collect());
        let mut instants = Self { all, displaced: FxHashMap::default(), times };

        for run in schedule.runs.iter().filter(|run| subject.cpus.binary_search(&run.cpu).is_ok()) {
            for instant in instants.during(run.start, run.end) {
                match run.is_target && subject.has(run.tid) {
                    true => instant.running.push(run.tid),
                    false => instant.others.push(graph.pid(run.tid)),
                }
            }
        }
        // A server may have thousands of listeners, so only the changes in their number are noted.
        let mut changes = vec![0isize; instants.all.len() + 1];
        for wait in &graph.waits {
            if wait.tid < FIRST_TASK {
                instants.during(wait.woken, wait.end).iter_mut().for_each(|it| it.ready.push(wait));
            }
            let asleep = instants.within(wait.start, wait.woken);
            if !asleep.is_empty() && purposes.of(wait) == Some(Account::NoDemand) {
                changes[asleep.start] += 1;
                changes[asleep.end] -= 1;
            }
        }
        // A task that has its turn, and no thread yet, is still held up by the wait.
        let until = |wait: &Wait| if wait.tid < FIRST_TASK { wait.woken } else { wait.end };
        let claims = claims.into_iter().map(|wait| (*wait, wait.start..until(wait)));
        for (wait, time) in claims.chain(unseen_turns(purposes)) {
            let is_blocked = purposes.of(wait) != Some(Account::NoDemand);
            let weight = if is_blocked { graph.weight(wait.tid) } else { 0.0 };
            for instant in instants.during(time.start, time.end) {
                instant.claims.push(wait);
                instant.blocked += weight;
            }
        }
        let mut listening = 0;
        for (instant, change) in instants.all.iter_mut().zip(changes) {
            listening += change;
            instant.is_listening = listening > 0;
            // Where rperf runs without keeping the subject from it, the core would have been idle.
            instant.others.retain(|pid| *pid != trace.machine.own_pid || !instant.ready.is_empty());
            instant.running.truncate(subject.cpus.len());
            instant.others.truncate(subject.cpus.len() - instant.running.len());
            let kept_off = (instant.others.len() as f64 / instant.ready.len() as f64).min(1.0);
            for wait in instant.ready.iter().filter(|_| !instant.others.is_empty()) {
                *instants.displaced.entry(wait.tid).or_default() += kept_off * instant.weight_ns;
            }
        }
        instants
    }

    /// The instants in `(start, end]`.
    pub fn within(&self, start: u64, end: u64) -> Range<usize> {
        self.times.count_until(start)..self.times.count_until(end.max(start))
    }

    fn during(&mut self, start: u64, end: u64) -> &mut [Instant<'a>] {
        let range = self.within(start, end);
        &mut self.all[range]
    }

    pub fn nearest(&self, time: u64) -> Option<usize> {
        let next = self.all.partition_point(|instant| instant.time < time);
        (next.saturating_sub(1)..self.all.len().min(next + 1))
            .min_by_key(|at| self.all[*at].time.abs_diff(time))
    }

    /// Of a figure over time.
    pub fn mean(&self, figure: impl Fn(&Instant) -> f64) -> f64 {
        let all: f64 = self.all.iter().map(|it| it.weight_ns).sum();
        self.all.iter().map(|it| it.weight_ns * figure(it)).sum::<f64>() / all.max(1.0)
    }

    /// How many cores the subject's actors can keep busy: the 98th percentile of their demand,
    /// weighted by work.
    pub fn parallelism(&self) -> usize {
        let demand = |it: &Instant| it.running.len() + it.ready.len() + it.blocked.round() as usize;
        let work = |it: &Instant| it.running.len() as f64 * it.weight_ns;
        let mut instants = Vec::from_iter(&self.all);
        instants.sort_by_key(|instant| demand(instant));
        let mut left = 0.98 * self.all.iter().map(work).sum::<f64>();
        let completes = |instant: &&Instant| {
            left -= work(instant);
            left <= 0.0
        };
        instants.into_iter().find(completes).map_or(1, demand).max(1)
    }
}
