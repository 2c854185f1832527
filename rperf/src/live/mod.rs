//! Locks and lost cores as they happen: on a terminal (`top`), and for Prometheus (`serve`).

pub mod serve;
pub mod top;
pub mod watch;

use crate::reports::lock::report::{Kind, Lock, Scope, class_of};

/// What a lock is known by from one interval to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    name: String,
    scope: Scope,
    kind: Kind,
}

impl Identity {
    fn of(lock: &Lock) -> Self {
        // A row is `buckets[3]` when one element was contended, and `buckets[]` when several were.
        Self { name: class_of(&lock.name), scope: lock.scope, kind: lock.kind.clone() }
    }
}

/// A report of one second, in which each lock had the given waits.
#[cfg(test)]
fn example(locks: &[(&str, &[u64])]) -> crate::reports::lock::Report {
    let lock = |(name, waits): &(&str, &[u64])| {
        let mut lock = Lock { name: name.to_string(), kind: Kind::Mutex, ..Lock::default() };
        waits.iter().for_each(|ns| lock.figures.add_waits(*ns, 1));
        lock.figures.settle();
        lock
    };
    crate::reports::lock::Report {
        header: crate::schema::Header { duration_ns: 1_000_000_000, ..Default::default() },
        traced: vec![Scope::Kernel],
        locks: locks.iter().map(lock).collect(),
        ..Default::default()
    }
}
