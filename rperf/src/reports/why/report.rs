//! The why report: where the target's cores × time went.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::analysis::latency::RequestSummary;
use crate::reports::{c2c, lock};
pub use crate::schema::Kind;
use crate::schema::counter::Counter;
use crate::schema::{Header, Site};

pub const SCHEMA: &str = "rperf.why/1";
/// The name of the cause for a runtime that stops the program's threads.
pub const PAUSES: &str = "the runtime's pauses";
pub const STOPPED: &str = "being stopped by a signal, a debugger or a freezer";
/// The name of the cause for waiting on a thread whose CPU ran slower than the others.
pub const SLOWER_CPU: &str = "a slower CPU";

pub const COLLECTION: &str = "garbage collection";
/// The name of the idle time of a program whose sockets could not be watched, or that has none.
pub const AWAITING_INPUT: &str = "waiting for input";
pub const UNSEEN: &str = "a wait inside the program that rperf does not see";
/// A fix that gains less is minor.
pub const LEAST_GAIN: f64 = 1.05;

/// Core time in nanoseconds.
pub type Budget = BTreeMap<Kind, u64>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    /// The CPUs that the target may run on.
    pub cores: u32,
    pub verdict: String,
    /// `None` in a report that was saved before there were outcomes.
    #[serde(default)]
    pub outcome: Option<Outcome>,
    /// It sums to `cores` × `duration_ns`.
    pub budget_ns: Budget,
    /// Worst first, and the minor ones last.
    pub causes: Vec<Cause>,
    /// What the CPU time went to, rolled up to a few functions. Largest first.
    #[serde(default)]
    pub work: Vec<Work>,
    #[serde(default)]
    pub requests: Option<RequestSummary>,
    /// The processes on the critical path, in order.
    #[serde(default)]
    pub steps: Vec<Step>,
    /// What fills up first as cores are added.
    #[serde(default)]
    pub limits: Vec<Limit>,
    /// Up to how many cores this run could have shown a limit.
    #[serde(default)]
    pub limit_horizon: Option<f64>,
    /// Only where `--cores` asks for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forecast: Option<Forecast>,
    /// Sentences on what is no cause and may still matter, such as a thread that was blocked throughout.
    #[serde(default)]
    pub notes: Vec<String>,
    /// The budget of each of some equal parts of the run, in order.
    pub timeline: Vec<Slice>,
    pub threads: Vec<ThreadShare>,
    /// Who waits for whom, by thread name.
    pub dependencies: Vec<Dependency>,
    /// The processes or cgroups of a machine, by the cores that they lose.
    pub ranking: Vec<Ranked>,
    /// Where the CPU time went, whether it was useful or not.
    pub on_cpu: Vec<Hotspot>,
    /// At how many instants every thread's state was known.
    pub instants: u64,
    /// Of the CPU clock.
    pub samples: u64,
    pub counters: Vec<Counter>,
    pub lock: Option<lock::Report>,
    pub c2c: Option<c2c::report::Report>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub kind: Kind,
    pub name: String,
    /// What a lock is built from, such as `mutex` or `semaphore`.
    #[serde(rename = "type")]
    pub primitive: Option<String>,
    /// Lost on average.
    pub cores: f64,
    pub core_ns: u64,
    /// How `core_ns` was lost.
    pub parts_ns: BTreeMap<Loss, u64>,
    pub minor: bool,
    pub gain: Option<Gain>,
    /// The code that ran while others lost time.
    pub culprits: Vec<Blame>,
    /// Where they lost it.
    pub waiters: Vec<Blame>,
    /// Empty where the evidence supports no advice.
    pub fix: String,
    /// The observations that it rests on, as sentences with figures.
    #[serde(default)]
    pub evidence: Vec<String>,
    /// The waits that lead to it, from the first waiter to the root.
    #[serde(default)]
    pub chain: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// There is a cause to fix.
    Limited,
    /// The cores are full of the program's own work.
    Busy,
    /// No work waits.
    Headroom,
    /// This run cannot tell.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    #[serde(flatten)]
    pub site: Site,
    pub cpu_ns: u64,
    /// The part of `cpu_ns` in the kernel.
    pub kernel_ns: u64,
}

/// Times count from the start of the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub pid: u32,
    pub command: String,
    pub start_ns: u64,
    pub end_ns: u64,
    /// For how long it was on the critical path.
    pub critical_ns: u64,
}

/// A resource that only one core can use at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub kind: Kind,
    pub name: String,
    pub culprits: Vec<Blame>,
    /// How many cores it lets the program keep at work.
    pub max_cores: Gain,
}

/// What the limits predict for another number of cores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub cores: u32,
    /// Against the cores of this run.
    pub speedup: Gain,
    /// How many of the cores would do useful work.
    pub at_work: f64,
    pub causes: Vec<ForecastCause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForecastCause {
    pub kind: Kind,
    pub name: String,
    pub cores: f64,
}

/// A way to lose a core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Idle,
    Spinning,
    /// Going to sleep, waking others, and other work of the kernel.
    InKernel,
    CacheLines,
    /// Something outside the target had it.
    Taken,
    Collecting,
}

/// How many times as fast the target would be. It is an estimate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gain {
    pub low: f64,
    pub likely: f64,
    pub high: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blame {
    #[serde(flatten)]
    pub site: Site,
    pub core_ns: u64,
    /// For a culprit that was itself asleep: what for.
    pub waits_for: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub duration_ns: u64,
    pub budget_ns: Budget,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadShare {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
    pub running_ns: u64,
    pub ready_ns: u64,
    pub asleep_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    pub waiter: String,
    pub waker: String,
    /// The lock, or whatever else is waited on.
    pub on: String,
    /// The cores that this left idle.
    pub core_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranked {
    pub name: String,
    pub pid: Option<u32>,
    pub cgroup: Option<String>,
    pub cores: u32,
    pub budget_ns: Budget,
    /// To the causes that are worth fixing.
    pub lost_ns: u64,
    /// The first of those.
    pub kind: Option<Kind>,
    /// What to run next.
    pub command: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hotspot {
    #[serde(flatten)]
    pub site: Site,
    pub samples: u64,
    pub cpu_ns: u64,
    /// The part of `cpu_ns` in spin loops, and that on loads which stream through memory.
    pub spinning_ns: u64,
    pub streaming_ns: u64,
}

impl Cause {
    pub fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self {
            kind,
            name: name.into(),
            primitive: None,
            cores: 0.0,
            core_ns: 0,
            parts_ns: BTreeMap::new(),
            minor: true,
            gain: None,
            culprits: Vec::new(),
            waiters: Vec::new(),
            fix: String::new(),
            evidence: Vec::new(),
            chain: Vec::new(),
        }
    }

    /// Its kind and name, as they read in a sentence.
    pub fn label(&self) -> String {
        label(self.kind, &self.name)
    }
}

pub fn label(kind: Kind, name: &str) -> String {
    match kind {
        Kind::Lock if name != "many locks" => format!("lock {name}"),
        Kind::Oversubscription => format!("too many threads spinning in {name}"),
        Kind::Deadlock => format!("a deadlock on {name}"),
        Kind::FalseSharing => format!("false sharing of {name}"),
        Kind::TrueSharing => format!("true sharing of {name}"),
        Kind::Serial if name != PAUSES => format!("serial code in {name}"),
        Kind::Imbalance => format!("uneven work in {name}"),
        Kind::Producer => format!("the producer {name}"),
        Kind::Io => format!("waiting for {name}"),
        Kind::Sleep => format!("sleeping in {name}"),
        Kind::Spin => format!("spinning on {name}"),
        Kind::Quota => format!("the CPU quota of {name}"),
        Kind::OtherProcesses if name != SLOWER_CPU => format!("other processes ({name})"),
        _ => name.into(),
    }
}

impl Report {
    /// Core time as an average number of cores.
    pub fn in_cores(&self, core_ns: u64) -> f64 {
        core_ns as f64 / self.header.duration_ns.max(1) as f64
    }

    pub fn cores_of(&self, kind: Kind) -> f64 {
        self.in_cores(self.budget_ns.get(&kind).copied().unwrap_or(0))
    }
}

/// A number of cores, with the digits that mean something.
pub fn cores(number: f64) -> String {
    match number {
        ..0.005 if number > 0.0 => "<0.01".into(),
        ..0.095 => format!("{number:.2}"),
        ..99.95 => format!("{number:.1}"),
        _ => format!("{number:.0}"),
    }
}
