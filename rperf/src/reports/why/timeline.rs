//! What the analysis works from: a schedule and samples in which everything has its name. A test
//! can simulate one.

use rustc_hash::FxHashSet;

use super::report::Kind;
use crate::report::Site;
use crate::sources::scheduler::allowance::Throttling;
use crate::sources::scheduler::schedule::{self, CpuTime, Schedule};

/// Indexes of a [`Timeline`]'s lists.
pub type ResourceId = usize;
pub type SiteId = usize;
pub type FunctionId = usize;

pub type Wait = schedule::Wait<WaitPoint>;

pub struct Timeline {
    pub schedule: Schedule<WaitPoint>,
    /// In order of time. All CPUs are sampled at nearly the same moments.
    pub samples: Vec<Sample>,
    /// The time between two samples of a CPU.
    pub sample_ns: u64,
    /// Whether the samples cover the time in the kernel too.
    pub samples_everything: bool,
    pub resources: Vec<Resource>,
    pub sites: Vec<CodeSite>,
    pub functions: Vec<String>,
    pub throttlings: Vec<Throttling>,
    /// rperf's.
    pub own_pid: u32,
    /// Worst first.
    pub goroutine_locks: Vec<GoroutineLock>,
}

/// A lock whose waiters block no thread, and so are not in the schedule.
pub struct GoroutineLock {
    pub resource: ResourceId,
    pub waited_ns: u64,
    pub waiter: SiteId,
    /// The functions that release it. A thread that runs in one is taken to hold it.
    pub holders: Vec<FunctionId>,
}

/// The threads whose budget is wanted: the whole target, or one process or cgroup of it.
#[derive(Default)]
pub struct Subject {
    pub threads: FxHashSet<u32>,
    /// In order.
    pub cpus: Vec<u32>,
    /// Without it, the CPU time is estimated from the grid.
    pub cpu_time: Option<CpuTime>,
    /// What the hypervisor took from `cpus`, whoever ran there.
    pub steal_ns: u64,
    pub shared_lines: Vec<SharedLine>,
}

#[derive(Clone, Copy, Debug)]
pub struct WaitPoint {
    pub resource: ResourceId,
    pub site: SiteId,
    /// Equal for the threads that wait on one object. A resource may stand for many objects.
    pub queue: u64,
}

/// What threads wait on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub name: String,
    pub primitive: Primitive,
    /// Such as `mutex`.
    pub type_name: String,
}

/// What is known of a wait before its behaviour is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    Lock,
    Semaphore,
    Barrier,
    /// A known thread pool or runtime, out of work.
    Pool,
    /// A condition variable, a channel or an unknown futex.
    Signal,
    /// The end of a thread or a process, or a signal.
    Join,
    Timer,
    /// Where work comes in from outside.
    Request,
    /// A pipe or a client's socket.
    Stream,
    /// A disk or a page.
    Device,
    /// A runtime has stopped the program's threads.
    Pause,
    Stopped,
}

pub struct CodeSite {
    pub site: Site,
    /// The program's own frames, from the site outwards.
    pub path: Vec<Call>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub function: FunctionId,
    /// Zero if it is not known.
    pub line: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub time: u64,
    pub tid: u32,
    pub site: SiteId,
    pub occupation: Occupation,
    pub is_streaming: bool,
    /// How long a fixed loop took on its CPU. Zero if that was not measured.
    pub reference_ns: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupation {
    Work,
    Spinning(ResourceId),
    /// In the kernel, to sleep on it or to wake its waiters.
    Calling(ResourceId),
    Switching,
    /// Making other CPUs flush their TLBs.
    Shootdown,
}

/// Cache lines that cores fight over, with what `c2c` says that costs.
pub struct SharedLine {
    pub kind: Kind,
    pub name: String,
    pub cost_ns: u64,
    /// The lock or barrier that lies in it.
    pub resource: Option<ResourceId>,
    pub sites: Vec<(SiteId, u64)>,
    pub fix: String,
}

impl Timeline {
    pub fn runs_in_holder(&self, sample: &Sample, lock: &GoroutineLock) -> bool {
        self.path(sample).iter().any(|call| lock.holders.contains(&call.function))
    }

    pub fn path(&self, sample: &Sample) -> &[Call] {
        &self.sites[sample.site].path
    }

    /// The samples that were taken at the same moment as one at `time`, on any CPU.
    pub fn samples_around(&self, time: u64) -> &[Sample] {
        let before = |limit: u64| self.samples.partition_point(|sample| sample.time < limit);
        &self.samples
            [before(time.saturating_sub(self.sample_ns / 2))..before(time + self.sample_ns / 2)]
    }
}
