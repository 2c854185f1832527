//! The runs and waits of one period: all of them, or those that touch one of its complete windows.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::SiteId;

/// A thread's id, or from [`super::FIRST_TASK`] on a task's.
pub type ActorId = u32;

/// `P` says where a thread slept, and `S` from where another woke it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Schedule<P, S = SiteId> {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub window: Range<u64>,
    /// Every run and wait that contains a multiple of two to this power is there.
    pub grid_shift: u32,
    /// The parts of the window in which no run or wait is missing, in order. What touches one is
    /// there whole. Their density varies, so a sum of lengths is biased: use [`Schedule::instants`].
    pub complete: Vec<Range<u64>>,
    #[serde(skip)]
    pub runs: Vec<Run>,
    #[serde(skip, default = "Vec::new")]
    pub waits: Vec<Wait<P, S>>,
    pub threads: FxHashMap<u32, Thread>,
    /// The part of the target's time on CPUs that went to rperf's programs and to its clock's
    /// interrupts. It leaves out the kernel's calls of those programs.
    #[serde(default)]
    pub own_ns: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    pub tid: u32,
    pub cpu: u32,
    pub start: u64,
    pub end: u64,
    pub is_target: bool,
}

/// A thread of the target was asleep from `start` to `woken`, and ready from there to `end`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait<P, S = SiteId> {
    pub tid: ActorId,
    pub start: u64,
    pub woken: u64,
    pub end: u64,
    /// `None` if it was ready all along.
    pub point: Option<P>,
    pub waker: Waker,
    /// The stack of the waker, if that is a thread of the target and its stack is known.
    pub woken_from: Option<S>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Waker {
    /// An actor of the target, or any other thread. For a new thread's first wait, its parent.
    Thread(ActorId),
    Timer,
    /// The completion of a block device's request.
    Disk,
    /// A packet from another machine, or one that the network stack had held back.
    Network,
    /// An interrupt of any other kind, or a task's waker, which sampling does not show.
    Unknown,
    /// It had not been woken when the period ended.
    Nobody,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub comm: [u64; 2],
    /// Of version 2. Zero if it is not known.
    pub cgroup: u64,
    pub is_target: bool,
    /// What the kernel charged a thread of the target in the whole window.
    #[serde(default)]
    pub cpu_ns: u64,
}

/// A time at which the state of every thread is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instant {
    pub time: u64,
    /// The part of the window that is nearer to it than to any other.
    pub weight_ns: u64,
}

/// How long the target's threads were on a CPU. It is exact, and covers the whole window.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CpuTime {
    /// From switch to switch.
    pub run_ns: u64,
    /// What the kernel charged for that, which leaves out steal time.
    pub cpu_ns: u64,
}

impl CpuTime {
    /// For a kernel that charges threads for steal time: the CPUs lost `steal_ns` of `capacity_ns`.
    pub fn discount(&mut self, steal_ns: u64, capacity_ns: u64) {
        let kept = (1.0 - steal_ns as f64 / capacity_ns.max(1) as f64).max(0.0);
        self.cpu_ns = (kept * self.cpu_ns as f64) as u64;
    }
}

impl<P, S> Default for Schedule<P, S> {
    fn default() -> Self {
        Self::starting(0)
    }
}

impl<P, S> Schedule<P, S> {
    pub fn starting(at: u64) -> Self {
        let (grid_shift, complete, runs, waits, threads) = Default::default();
        Self { window: at..at, grid_shift, complete, runs, waits, threads, own_ns: 0 }
    }

    pub fn is_complete_at(&self, time: u64) -> bool {
        let next = self.complete.get(self.complete.partition_point(|it| it.end <= time));
        next.is_some_and(|window| window.contains(&time))
    }

    /// The multiples of `step_ns` that lie in complete windows. If there is any, their weights add up
    /// to the window's length. Clock samples are at the multiples of the trace's `sample_ns`.
    pub fn instants(&self, step_ns: u64) -> Vec<Instant> {
        let step = step_ns.max(1);
        let multiples = |it: &Range<u64>| it.start.div_ceil(step)..it.end.div_ceil(step);
        let mut times = self.complete.iter().flat_map(multiples).map(|it| it * step).peekable();
        let (mut instants, mut from) = (Vec::new(), self.window.start);
        while let Some(time) = times.next() {
            let until = times.peek().map_or(self.window.end, |next| time.midpoint(*next));
            instants.push(Instant { time, weight_ns: until.saturating_sub(from) });
            from = until;
        }
        instants
    }

    /// For a target that has exited: the time until rperf noticed is not its own.
    pub fn end_with_target(&mut self) {
        let ends = self.runs.iter().filter(|run| run.is_target).map(|run| run.end);
        if let Some(last) = ends.chain(self.waits.iter().map(|wait| wait.end)).max() {
            self.window.end = self.window.end.min(last);
            self.runs.retain(|run| run.start < last);
            self.runs.iter_mut().for_each(|run| run.end = run.end.min(last));
        }
    }

    /// `keeps` is given each interval's start and end.
    pub fn retain(&mut self, keeps: impl Fn(u64, u64) -> bool) {
        self.runs.retain(|run| keeps(run.start, run.end));
        self.waits.retain(|wait| keeps(wait.start, wait.end));
    }

    pub fn forget_unnamed_threads(&mut self) {
        let mut named = FxHashSet::from_iter(self.runs.iter().map(|run| run.tid));
        for wait in &self.waits {
            named.insert(wait.tid);
            if let Waker::Thread(tid) = wait.waker {
                named.insert(tid);
            }
        }
        self.threads.retain(|tid, _| named.contains(tid));
    }

    /// `convert` gives a wait's new point, and that of its waker.
    pub fn map_points<Q, T>(
        self,
        mut convert: impl FnMut(&Wait<P, S>) -> (Option<Q>, Option<T>),
    ) -> Schedule<Q, T> {
        let Self { window, grid_shift, complete, runs, waits, threads, own_ns } = self;
        let converted = |wait: Wait<P, S>| {
            let (point, woken_from) = convert(&wait);
            let Wait { tid, start, woken, end, waker, .. } = wait;
            Wait { tid, start, woken, end, point, waker, woken_from }
        };
        let waits = waits.into_iter().map(converted).collect();
        Schedule { window, grid_shift, complete, runs, waits, threads, own_ns }
    }
}
