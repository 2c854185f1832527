//! The runs and waits of one period, as far as they contain a point of the grid.

use std::ops::Range;

use rperf_common::scheduler::spans_grid;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

/// A thread's id, or from [`super::FIRST_TASK`] on a task's.
pub type ActorId = u32;

/// `P` says where a thread slept.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Schedule<P> {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub window: Range<u64>,
    /// The grid's points are the multiples of two to this power.
    pub grid_shift: u32,
    /// The parts of the window in which no run or wait is missing, in order. Outside them, only
    /// some may be there.
    pub complete: Vec<Range<u64>>,
    #[serde(skip)]
    pub runs: Vec<Run>,
    #[serde(skip, default = "Vec::new")]
    pub waits: Vec<Wait<P>>,
    pub threads: FxHashMap<u32, Thread>,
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
pub struct Wait<P> {
    pub tid: ActorId,
    pub start: u64,
    pub woken: u64,
    pub end: u64,
    /// `None` if it was ready all along.
    pub point: Option<P>,
    pub waker: Waker,
    /// The time of a clock sample that fell into the wait, on the waker's CPU; or zero.
    pub sampled_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Waker {
    /// An actor of the target, or any other thread.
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
}

/// How long the target's threads were on a CPU. It is exact, and not sampled by the grid.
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

impl<P> Default for Schedule<P> {
    fn default() -> Self {
        Self::starting(0, 0)
    }
}

impl<P> Schedule<P> {
    pub fn starting(at: u64, grid_shift: u32) -> Self {
        let (complete, runs, waits, threads) = Default::default();
        Self { window: at..at, grid_shift, complete, runs, waits, threads }
    }

    /// For a target that has exited: the time until rperf noticed is not its own.
    pub fn end_with_target(&mut self) {
        let ends = self.runs.iter().filter(|run| run.is_target).map(|run| run.end);
        if let Some(last) = ends.chain(self.waits.iter().map(|wait| wait.end)).max() {
            self.window.end = self.window.end.min(last | ((1 << self.grid_shift) - 1));
        }
    }

    /// Halves the grid's resolution, and drops what is then no longer needed.
    pub fn coarsen(&mut self, is_sample_kept: impl Fn(u64) -> bool) {
        self.grid_shift += 1;
        let spans = |start, end| spans_grid(start, end, self.grid_shift.into());
        self.runs.retain(|run| spans(run.start, run.end));
        self.waits.retain(|wait| {
            spans(wait.start, wait.end) || (wait.sampled_at != 0 && is_sample_kept(wait.sampled_at))
        });
        let mut named = FxHashSet::from_iter(self.runs.iter().map(|run| run.tid));
        for wait in &self.waits {
            named.insert(wait.tid);
            if let Waker::Thread(tid) = wait.waker {
                named.insert(tid);
            }
        }
        self.threads.retain(|tid, _| named.contains(tid));
    }

    /// `convert` is given the thread too.
    pub fn map_points<Q>(self, mut convert: impl FnMut(u32, &P) -> Q) -> Schedule<Q> {
        let Self { window, grid_shift, complete, runs, waits, threads } = self;
        let converted = |wait: &Wait<P>| {
            let Wait { tid, start, woken, end, waker, sampled_at, .. } = *wait;
            let point = wait.point.as_ref().map(|point| convert(tid, point));
            Wait { tid, start, woken, end, point, waker, sampled_at }
        };
        Schedule {
            window,
            grid_shift,
            complete,
            runs,
            waits: waits.iter().map(converted).collect(),
            threads,
        }
    }
}
