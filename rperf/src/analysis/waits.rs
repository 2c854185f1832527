//! The subject's waits, indexed by thread and by queue, and the samples that each queue waited for.

use rustc_hash::{FxHashMap, FxHashSet};

use super::subjects::Subject;
use crate::trace::schedule::Waker;
use crate::trace::{CpuState, Primitive, ResourceId, Sample, Trace, Wait};

/// A wait that times out and begins again is ended by its queue's next wake-up, if that is near.
const RENEWED_WITHIN_NS: u64 = 50_000_000;

pub struct Waits<'a> {
    pub trace: &'a Trace,
    pub subject: &'a Subject,
    /// In order of waking.
    pub all: Vec<&'a Wait>,
    by_thread: FxHashMap<u32, Vec<&'a Wait>>,
    /// The waits that a thread of the subject ended, in order of waking.
    by_queue: FxHashMap<(ResourceId, u64), Vec<&'a Wait>>,
    /// By resource.
    pub usage: Vec<Usage>,
}

/// Who uses a resource.
#[derive(Clone, Default)]
pub struct Usage {
    /// The threads that sleep or spin on it.
    pub waiters: FxHashSet<u32>,
    /// For how long each does.
    waited_ns: FxHashMap<u32, u64>,
    /// How much waiting each thread of the subject ended.
    pub wakers: FxHashMap<u32, u64>,
    /// The samples of useful work that a sleeper was waiting for, by index and in order.
    pub awaited: Vec<usize>,
    /// The samples that spin on it.
    pub spins: Vec<usize>,
}

impl Usage {
    /// Whether the subject's threads end more than a stray wait. If not, timeouts are what it is for.
    pub fn is_signalled(&self) -> bool {
        100 * self.wakers.values().sum::<u64>() > self.waited_ns.values().sum::<u64>()
    }

    /// The thread that ends nearly all of the waiting, if one does.
    pub fn sole_waker(&self) -> Option<u32> {
        let all = self.wakers.values().sum::<u64>() as f64;
        self.wakers.iter().find(|(_, ns)| **ns as f64 > 0.85 * all).map(|(tid, _)| *tid)
    }
}

impl<'a> Waits<'a> {
    pub fn new(trace: &'a Trace, subject: &'a Subject) -> Self {
        let is_ours = |wait: &&Wait| subject.threads.contains(&wait.tid);
        let mut all = Vec::from_iter(trace.schedule.waits.iter().filter(is_ours));
        all.sort_by_key(|wait| wait.woken);
        let usage = vec![Usage::default(); trace.resources.len()];
        let (by_thread, by_queue) = Default::default();
        let mut waits = Self { trace, subject, all: Vec::new(), by_thread, by_queue, usage };
        for wait in &all {
            waits.by_thread.entry(wait.tid).or_default().push(wait);
            let Some(point) = wait.point else { continue };
            *waits.usage[point.resource].waited_ns.entry(wait.tid).or_default() +=
                wait.woken - wait.start;
            if let Some(waker) = waits.own_waker(wait) {
                *waits.usage[point.resource].wakers.entry(waker).or_default() +=
                    wait.woken - wait.start;
                waits.by_queue.entry((point.resource, point.queue)).or_default().push(wait);
            }
        }
        waits.all = all;
        waits.find_awaited_samples();
        waits
    }

    /// The subject's samples, with their indexes.
    pub fn samples(&self) -> impl Iterator<Item = (usize, &'a Sample)> + Clone + use<'a> {
        let threads = &self.subject.threads;
        self.trace.samples.iter().enumerate().filter(|(_, sample)| threads.contains(&sample.tid))
    }

    pub fn work(&self) -> impl Iterator<Item = (usize, &'a Sample)> + Clone + use<'a> {
        self.samples().filter(|(_, it)| {
            matches!(it.state, CpuState::Work | CpuState::Collecting | CpuState::Compiling)
        })
    }

    /// While a queue has waiters, they all wait for the thread that wakes one of them next.
    fn find_awaited_samples(&mut self) {
        let mut work = FxHashMap::<u32, Vec<usize>>::default();
        for (index, sample) in self.samples() {
            match sample.state {
                CpuState::Work => work.entry(sample.tid).or_default().push(index),
                CpuState::Spinning(resource) => {
                    *self.usage[resource].waited_ns.entry(sample.tid).or_default() +=
                        self.trace.sample_ns;
                    self.usage[resource].spins.push(index);
                }
                _ => {}
            }
        }
        let samples = &self.trace.samples;
        for ((resource, _), queue) in &self.by_queue {
            let mut earliest_start = u64::MAX;
            for (position, wait) in queue.iter().enumerate().rev() {
                earliest_start = earliest_start.min(wait.start);
                let from = earliest_start.max(queue[..position].last().map_or(0, |it| it.woken));
                let Waker::Thread(waker) = wait.waker else { continue };
                let Some(work) = work.get(&waker) else { continue };
                let before = |time| work.partition_point(|index| samples[*index].time < time);
                self.usage[*resource].awaited.extend(&work[before(from)..before(wait.woken)]);
            }
        }
        for lock in &self.trace.goroutine_locks {
            let holding = self.work().filter(|(_, sample)| self.trace.runs_in_holder(sample, lock));
            let holding = Vec::from_iter(holding.map(|(index, _)| index));
            self.usage[lock.resource].awaited.extend(holding);
        }
        for usage in &mut self.usage {
            usage.awaited.sort_unstable();
            usage.awaited.dedup();
            // A thread that signals a condition variable may sleep in it for a moment too.
            let least =
                usage.waited_ns.values().sum::<u64>() / usage.waited_ns.len().max(1) as u64 / 10;
            let waiters = usage.waited_ns.iter().filter(|(_, ns)| **ns >= least);
            usage.waiters = waiters.map(|(tid, _)| *tid).collect();
        }
    }

    /// The thread of the subject that ended this wait, if one did.
    pub fn own_waker(&self, wait: &Wait) -> Option<u32> {
        match wait.waker {
            Waker::Thread(tid) if self.subject.threads.contains(&tid) => Some(tid),
            _ => None,
        }
    }

    /// The thread that a sleeper waits for at `time`: of a lock, its holder. The sleeper's own waker
    /// may get the lock only much later.
    pub fn awaited_thread(&self, wait: &Wait, time: u64) -> Option<u32> {
        let point = wait.point?;
        if self.trace.resources[point.resource].primitive == Primitive::Join {
            return self.own_waker(wait);
        }
        let queue = self.by_queue.get(&(point.resource, point.queue))?;
        let next = queue.get(queue.partition_point(|wait| wait.woken < time))?;
        self.own_waker(next).filter(|_| next.woken <= wait.woken + RENEWED_WITHIN_NS)
    }

    /// The wait that a thread is in at `time`, asleep or ready.
    pub fn of_thread(&self, tid: u32, time: u64) -> Option<&'a Wait> {
        let waits = self.by_thread.get(&tid)?;
        let next = waits.get(waits.partition_point(|wait| wait.end < time))?;
        (next.start < time).then_some(next)
    }
}
