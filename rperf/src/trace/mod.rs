//! The trace: all that was recorded of one period, with every name resolved.
//!
//! Sources add to it, and analyses are pure functions of it. It holds no memory of the target and
//! refers to no file, so it can be saved, and analysed again on another machine without root.

mod code;
pub mod file;
mod machine;
mod processes;
pub mod requests;
mod resources;
pub mod schedule;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::code::*;
pub use self::machine::*;
pub use self::processes::*;
use self::requests::Requests;
pub use self::resources::*;
use self::schedule::Schedule;
pub use self::tasks::*;
use crate::reports::{c2c, lock};
use crate::schema::Header;
use crate::schema::counter::Counter;
pub use crate::symbols::Origin;
use crate::symbols::gaps::SymbolGap;

pub type Wait = schedule::Wait<WaitPoint>;

/// Times are those of `CLOCK_MONOTONIC`, in nanoseconds.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    pub header: Header,
    /// When the window opened, in nanoseconds since 1970.
    pub wall_clock_ns: u64,
    pub machine: Machine,
    pub schedule: Schedule<WaitPoint>,
    /// In order of time. All CPUs are sampled at nearly the same moments.
    #[serde(skip)]
    pub samples: Vec<Sample>,
    /// The time between two samples of a CPU.
    pub sample_ns: u64,
    /// Whether the samples have stacks, and so cover the time in the kernel too.
    pub has_stacks: bool,
    pub resources: Vec<Resource>,
    pub lock_instances: Vec<LockInstance>,
    pub holdings: Vec<Holding>,
    /// By the waiter's site and the waker's, for the waits that may be for a turn.
    pub handoffs: Vec<((SiteId, SiteId), Handoff)>,
    pub sites: Vec<CodeSite>,
    pub functions: Vec<String>,
    /// The binaries whose code could not be named in full.
    pub symbol_gaps: Vec<SymbolGap>,
    /// By function.
    pub origins: Vec<Origin>,
    /// The runtime that collected garbage, such as `hotspot`.
    pub collector: Option<String>,
    pub tasks: Vec<Task>,
    /// The sites at which a thread was inside a task's poll, where a wait or a long run holds up
    /// other tasks.
    pub polling_sites: BTreeSet<SiteId>,
    /// Those of the target, in order of their start.
    pub processes: Vec<Process>,
    /// By process, for those that were busy in the kernel and gave memory back.
    pub residencies: BTreeMap<u32, Residency>,
    pub requests: Requests,
    pub shared_lines: Vec<SharedLine>,
    /// If parts of the target are to be ranked.
    pub ranking: Option<Ranking>,
    pub attachments: Attachments,
}

/// What other sources made of the same period. Reports pass these on, and no analysis reads them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attachments {
    pub counters: Vec<Counter>,
    pub lock: Option<lock::Report>,
    pub c2c: Option<c2c::report::Report>,
}

impl Trace {
    pub fn duration_ns(&self) -> u64 {
        self.schedule.window.end - self.schedule.window.start
    }

    pub fn origin(&self, function: FunctionId) -> Origin {
        self.origins.get(function).copied().unwrap_or_default()
    }

    /// A function without a symbol goes by its file, since an address tells a reader nothing.
    pub fn function_name(&self, function: FunctionId) -> &str {
        match (self.origin(function), &*self.functions[function]) {
            (Origin::Unnamed, name) => name.split_once("+0x").map_or("unknown code", |it| it.0),
            (_, name) => name,
        }
    }

    /// Whether the user can edit the function that a site is shown at.
    pub fn is_in_own_code(&self, site: SiteId) -> bool {
        self.sites[site]
            .path
            .first()
            .is_some_and(|call| self.origin(call.function) == Origin::Own && call.line != 0)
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
