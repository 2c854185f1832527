//! The lock report: everything that was learned, already named.

mod rows;

use serde::{Deserialize, Serialize};

pub use self::rows::{Grouping, class_of, group, merge_blames, parts_of};
use crate::report::counter::Counter;
use crate::report::{Address, Header, Site};
pub use crate::sources::locks::figures::{Figures, Holds, Open};
pub use crate::sources::locks::histogram::Histogram;

pub const SCHEMA: &str = "rperf.lock/1";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    /// The kinds of lock that were watched.
    pub traced: Vec<Scope>,
    /// Shorter waits were left out.
    pub min_wait_ns: u64,
    pub locks: Vec<Lock>,
    /// Waits that are no contention: condition variables, joins, parked pools.
    pub idle: Vec<Lock>,
    /// Futex waits of which neither is known.
    pub unclassified: Vec<Lock>,
    /// Threads that were still waiting for a lock at the end, longest first.
    pub blocked: Vec<Blocked>,
    pub deadlocks: Vec<Deadlock>,
    pub counters: Vec<Counter>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Kernel,
    User,
}

/// A row of the report, or a part of one. A detail is `None` where it was not recorded, or
/// differs between the parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub name: String,
    pub scope: Scope,
    #[serde(rename = "type")]
    pub kind: String,
    pub address: Option<Address>,
    /// The process of a user lock.
    pub pid: Option<u32>,
    pub thread: Option<Thread>,
    pub cgroup: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
    pub waiters: Vec<Blame>,
    pub holders: Vec<Blame>,
    /// What the row is the sum of, so that a saved report can be grouped in another way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Lock>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub tid: u32,
    pub comm: Option<String>,
}

/// The waiting that a site suffered, or caused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blame {
    #[serde(flatten)]
    pub site: Site,
    /// `None` if several threads of that name were here.
    pub tid: Option<u32>,
    pub contended: u64,
    pub wait_ns: Total,
    pub estimated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    pub total: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blocked {
    pub lock: String,
    pub scope: Scope,
    #[serde(rename = "type")]
    pub kind: String,
    pub address: Address,
    pub pid: u32,
    pub tid: u32,
    #[serde(flatten)]
    pub site: Site,
    pub waited_ns: u64,
    /// It was blocked before the measurement began, and so for longer than `waited_ns`.
    pub before_start: bool,
    pub owner: Option<Thread>,
    /// `address` is that of the thread's own futex, and not of the lock.
    #[serde(skip)]
    pub is_parked: bool,
}

/// `threads[i]` waits for `locks[i]`. If confirmed, the next thread in the list holds that lock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deadlock {
    pub threads: Vec<Thread>,
    pub locks: Vec<String>,
    /// False where the locks record no owner, and long waits are the only sign.
    pub confirmed: bool,
}

impl Scope {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::User => "user",
        }
    }
}

impl Report {
    /// Adds another recording, as if it had followed this one.
    pub fn merge(&mut self, other: Self) {
        self.header.merge(other.header);
        crate::sources::counters::merge(
            &mut self.counters,
            &other.counters,
            self.header.duration_ns,
        );
        self.traced.extend(other.traced);
        self.traced.sort();
        self.traced.dedup();
        if self.min_wait_ns != other.min_wait_ns {
            self.header
                .warn("the merged reports left out waits below different limits (--min-wait)");
            self.min_wait_ns = self.min_wait_ns.max(other.min_wait_ns);
        }
        let lists = [
            (&mut self.locks, other.locks),
            (&mut self.idle, other.idle),
            (&mut self.unclassified, other.unclassified),
        ];
        for (ours, theirs) in lists {
            *ours =
                group(parts_of(std::mem::take(ours).into_iter().chain(theirs)), Grouping::Class);
        }
        self.blocked.extend(other.blocked);
        self.blocked.sort_by_key(|thread| std::cmp::Reverse(thread.waited_ns));
        self.deadlocks.extend(other.deadlocks);
    }
}

impl std::fmt::Display for Thread {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.comm.as_deref().unwrap_or("thread"))?;
        // An interrupt has no id, and neither has a goroutine.
        if self.tid == 0 { Ok(()) } else { write!(out, " ({})", self.tid) }
    }
}
