//! The c2c report. Each offset keeps its threads apart, so a saved report can be regrouped.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::schema::counter::Counter;
use crate::schema::{Address, Header, Site};
use crate::sources::memory::access::Bytes;
use crate::sources::memory::data_source::{Totals, Transfers};
use crate::sources::memory::latency::Cycles;
pub use crate::sources::memory::software::Coverage;

pub const SCHEMA: &str = "rperf.c2c/1";
const MOST_CALLERS: usize = 6;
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
    /// The CPU time that the clock's samples stand for.
    #[serde(default)]
    pub sampled_ns: Option<u64>,
    /// The software engine's.
    pub coverage: Option<Coverage>,
    /// The hardware engine's.
    pub totals: Option<Totals>,
    pub nodes: Vec<Node>,
    /// Worked out from `lines`, worst first.
    #[serde(default)]
    pub findings: Vec<Finding>,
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

/// The contended lines of one array, one type or one place in the code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub name: String,
    pub verdict: Option<Verdict>,
    /// An estimate of the CPU time that the sharing wasted. Only the software engine makes one.
    pub cost_ns: Option<u64>,
    /// The part of it that was spent in spin loops.
    pub spin_ns: u64,
    /// It costs too little to be worth a fix.
    pub minor: bool,
    /// What is shared is a lock.
    pub is_lock: bool,
    /// Empty if it is minor.
    pub fix: String,
    /// These two include the lines that are not listed.
    pub samples: u64,
    pub line_count: u64,
    pub transfers: Option<Transfers>,
    /// Indices into the report's `lines`, and the addresses of those.
    pub lines: Vec<usize>,
    pub addresses: Vec<Address>,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    /// Worst first.
    pub sites: Vec<CostlySite>,
}

/// Where the program itself made accesses, or called the library that did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CostlySite {
    #[serde(flatten)]
    pub site: Site,
    pub samples: u64,
    pub cost_ns: Option<u64>,
}

/// An estimate for lines that the same code uses as it does a listed one, but on which too few
/// samples fell to prove it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unlisted {
    pub lines: u64,
    pub samples: u64,
    pub cost_ns: u64,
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
    /// Empty if its finding is minor.
    pub fix: String,
    pub samples: u64,
    /// As in [`Finding`].
    #[serde(default)]
    pub cost_ns: Option<u64>,
    #[serde(default)]
    pub spin_ns: u64,
    #[serde(default)]
    pub minor: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlisted: Option<Unlisted>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub element: Option<Element>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    pub code_address: Option<Address>,
    #[serde(flatten)]
    pub site: Site,
    #[serde(flatten)]
    pub usage: Usage,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub threads: Vec<Thread>,
    /// The commonest of the stacks that were sampled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<Caller>,
}

/// The element of an array, or the object on the heap, that an access fell in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Element {
    /// `peers[]`, or `Reader`.
    pub name: String,
    /// Of its first byte, from the start of the line.
    pub offset: i64,
    pub is_global: bool,
    /// The object on the heap that has the array.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<Box<Element>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// A spin loop waits for the bytes to change.
    Polled,
    Lock,
    ReadWriteLock,
    Spinlock,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    /// The program's own nearest line, with the whole stack.
    #[serde(flatten)]
    pub site: Site,
    /// How many of the sampled stacks were this one.
    pub count: u64,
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

impl Report {
    /// Of the CPU time that was sampled.
    pub fn cost_percent(&self, finding: &Finding) -> Option<f64> {
        Some(100.0 * finding.cost_ns? as f64 / self.sampled_ns.filter(|ns| *ns > 0)? as f64)
    }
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

impl Unlisted {
    pub fn add(&mut self, other: Self) {
        self.lines = self.lines.saturating_add(other.lines);
        self.samples = self.samples.saturating_add(other.samples);
        self.cost_ns = self.cost_ns.saturating_add(other.cost_ns);
    }
}

impl Line {
    /// A thread appears once for each offset that it used.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> + Clone {
        self.offsets.iter().flat_map(|offset| &offset.threads)
    }

    /// What is truly shared in it, if that is a lock or a polled word.
    pub fn role(&self) -> Option<Role> {
        let shared = self.conflicts.iter().filter(|it| it.kind == Verdict::TrueSharing);
        let shared: Vec<_> = shared.flat_map(|conflict| conflict.between).collect();
        let is_shared = |offset: &&Offset| shared.iter().any(|it| it.overlaps(offset.bytes()));
        self.offsets.iter().filter(is_shared).filter_map(|offset| offset.role).max()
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

    /// Takes in the accesses of another row. [`Offset::summarise`] must follow.
    pub fn absorb(&mut self, other: Self) {
        self.role = self.role.max(other.role);
        self.threads.extend(other.threads);
        self.callers.extend(other.callers);
    }

    /// Joins the entries of each thread and of each caller, and works out the summary from them.
    pub fn summarise(&mut self) {
        self.callers.sort_by(|a, b| a.site.cmp(&b.site));
        self.callers.dedup_by(|next, kept| {
            let same = next.site == kept.site;
            kept.count = kept.count.saturating_add(if same { next.count } else { 0 });
            same
        });
        self.callers.sort_by_key(|caller| std::cmp::Reverse(caller.count));
        self.callers.truncate(MOST_CALLERS);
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
