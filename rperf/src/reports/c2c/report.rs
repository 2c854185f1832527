//! The c2c report. Each offset keeps its threads apart, so a saved report can be regrouped.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::report::counter::Counter;
use crate::report::{Address, Header, Site};
use crate::sources::memory::access::Bytes;
use crate::sources::memory::data_source::{Totals, Transfers};
use crate::sources::memory::latency::Cycles;
pub use crate::sources::memory::software::Coverage;

pub const SCHEMA: &str = "rperf.c2c/1";
/// The cause in `lost` for hardware samples that have no data address.
pub const WITHOUT_AN_ACCESS: &str = "samples_without_an_access";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    pub engine: Engine,
    pub line_size: u32,
    /// All that were taken: of the CPU clock, or of loads and stores.
    pub samples: u64,
    /// The software engine's.
    pub coverage: Option<Coverage>,
    /// The hardware engine's.
    pub totals: Option<Totals>,
    pub nodes: Vec<Node>,
    pub lines: Vec<Line>,
    pub counters: Vec<Counter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Software,
    Hardware,
}

/// A NUMA node of the machine that was measured.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: u32,
    pub cpus: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// Virtual, in the process that used it most.
    pub address: Address,
    pub physical_address: Option<Address>,
    /// Its variables, or else its mapping.
    pub name: String,
    /// `heap`, `data of shop`, `shared memory /dev/shm/queue`, and so on.
    pub mapping: Option<String>,
    /// `None` where the hardware saw the line move, but sampled only one side.
    pub verdict: Option<Verdict>,
    pub fix: String,
    pub samples: u64,
    pub transfers: Option<Transfers>,
    pub conflicts: Vec<Conflict>,
    pub offsets: Vec<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    FalseSharing,
    TrueSharing,
    Both,
}

/// Bytes that threads on different CPUs used at the same time, one of them writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    /// False or true sharing, never both.
    pub kind: Verdict,
    pub between: [Bytes; 2],
    /// How much evidence there is. It ranks a line's conflicts, and is no rate.
    pub weight: u64,
}

/// The accesses of one instruction to some bytes of a line. All but `threads` is their summary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offset {
    pub offset: u8,
    pub size: Option<u8>,
    /// The variable and field.
    pub name: Option<String>,
    pub code_address: Option<Address>,
    #[serde(flatten)]
    pub site: Site,
    #[serde(flatten)]
    pub usage: Usage,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub threads: Vec<Thread>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub comm: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub samples: u64,
    /// The accesses that were seen. An update in place counts as a read and as a write.
    pub reads: u64,
    pub writes: u64,
    pub cpus: Vec<u32>,
    pub nodes: Vec<u32>,
    pub transfers: Option<Transfers>,
    pub cycles: Option<Cycles>,
}

impl Verdict {
    pub fn words(self) -> &'static str {
        match self {
            Self::FalseSharing => "false sharing",
            Self::TrueSharing => "true sharing",
            Self::Both => "both",
        }
    }
}

impl Line {
    /// A thread appears once for each offset that it used.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> + Clone {
        self.offsets.iter().flat_map(|offset| &offset.threads)
    }

    /// What stays the same from run to run, when addresses and pids do not: the variables, or
    /// else the mapping and the functions that use the line.
    pub fn identity(&self) -> String {
        if self.offsets.iter().any(|offset| offset.name.is_some()) {
            return self.name.clone();
        }
        let functions = self.offsets.iter().filter_map(|offset| offset.site.function.as_deref());
        let functions: Vec<_> = functions.collect::<BTreeSet<_>>().into_iter().collect();
        format!("{} in {}", self.name, functions.join(", "))
    }
}

impl Offset {
    pub fn bytes(&self) -> Bytes {
        Bytes::new(self.offset, self.size)
    }

    /// Joins the entries of each thread, and works out the summary from them.
    pub fn summarise(&mut self) {
        self.threads.sort_by_key(|thread| (thread.pid, thread.tid));
        self.threads.dedup_by(|next, kept| {
            let same = (next.pid, next.tid) == (kept.pid, kept.tid);
            if same {
                kept.usage = Usage::sum([&kept.usage, &next.usage].into_iter());
            }
            same
        });
        self.usage = Usage::sum(self.threads.iter().map(|thread| &thread.usage));
        self.usage.cycles.iter_mut().for_each(Cycles::summarise);
        self.pids = sorted_set(self.threads.iter().map(|thread| thread.pid));
        self.tids = sorted_set(self.threads.iter().map(|thread| thread.tid));
        let busiest = self.threads.iter().rev().max_by_key(|thread| thread.usage.accesses());
        self.site.comm = busiest.and_then(|thread| thread.comm.clone());
    }
}

impl Usage {
    pub fn accesses(&self) -> u64 {
        self.reads.saturating_add(self.writes)
    }

    pub fn sum<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let total = |of: fn(&Self) -> u64| parts.clone().map(of).fold(0, u64::saturating_add);
        let cycles = parts.clone().filter_map(|part| part.cycles.as_ref());
        Self {
            samples: total(|part| part.samples),
            reads: total(|part| part.reads),
            writes: total(|part| part.writes),
            cpus: sorted_set(parts.clone().flat_map(|part| part.cpus.iter().copied())),
            nodes: sorted_set(parts.clone().flat_map(|part| part.nodes.iter().copied())),
            transfers: parts
                .clone()
                .filter_map(|part| part.transfers)
                .reduce(|all, it| all.plus(&it)),
            cycles: cycles.clone().next().is_some().then(|| Cycles::sum(cycles)),
        }
    }
}

pub fn sorted_set(ids: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut ids: Vec<_> = ids.collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}
