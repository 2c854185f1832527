//! The lock report: everything that was learned, already named.

pub mod kind;
mod lock;
mod rows;

use serde::{Deserialize, Serialize};

pub use self::kind::Kind;
pub use self::lock::{Blame, Lock, Scope, Thread, Total};
pub use self::rows::{Grouping, class_of, group, merge_blames, parts_of};
use crate::schema::counter::Counter;
use crate::schema::{Address, Header, Site};
pub use crate::sources::locks::cpu_use::CpuUse;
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
    /// Waits for no lock: condition variables, joins, parked pools. Their holders are their wakers.
    pub idle: Vec<Lock>,
    /// Futex waits of which neither is known.
    pub unclassified: Vec<Lock>,
    /// Threads that were still waiting for a lock at the end, longest first.
    pub blocked: Vec<Blocked>,
    pub deadlocks: Vec<Deadlock>,
    pub counters: Vec<Counter>,
    /// `None` for the whole system, and in a recording of perf's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<CpuUse>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blocked {
    pub lock: String,
    pub scope: Scope,
    #[serde(rename = "type")]
    pub kind: Kind,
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

impl Report {
    /// Adds another recording, as if it had followed this one.
    pub fn merge(&mut self, other: Self) {
        self.header.merge(other.header);
        crate::sources::counters::merge(
            &mut self.counters,
            &other.counters,
            self.header.duration_ns,
        );
        self.cpu = self.cpu.zip(other.cpu).map(|(ours, theirs)| ours.plus(theirs));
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
