//! Finds the cycles among blocked threads.

use std::collections::{BTreeMap, BTreeSet};

use crate::reports::lock::report::{Blocked, Deadlock, Kind, Scope, Thread};

/// Owners are read one after another, so a cycle of short waits may never have existed at once.
const CYCLE_AFTER_NS: u64 = 50_000_000;
const SUSPECT_AFTER_NS: u64 = 400_000_000;
const MOST_SUSPECTS: usize = 8;

/// A kernel lock's owner is the one at the wait's start, which proves nothing at its end.
pub fn find(blocked: &[Blocked]) -> Vec<Deadlock> {
    let long = blocked
        .iter()
        .filter(|thread| thread.scope == Scope::User && thread.waited_ns >= CYCLE_AFTER_NS);
    let threads: BTreeMap<u32, &Blocked> =
        long.clone().map(|thread| (thread.tid, thread)).collect();
    let (mut seen, mut deadlocks) = (BTreeSet::new(), Vec::new());
    for start in threads.values() {
        let owner = |thread: &&Blocked| threads.get(&thread.owner.as_ref()?.tid).copied();
        let path: Vec<_> = std::iter::successors(Some(*start), owner)
            .take_while(|thread| seen.insert(thread.tid))
            .collect();
        let closing = path.last().and_then(owner).map(|thread| thread.tid);
        deadlocks.extend(
            path.iter()
                .position(|thread| Some(thread.tid) == closing)
                .map(|at| deadlock(&path[at..], true)),
        );
    }
    // Goroutines have no thread id to be told apart by.
    deadlocks.extend(suspects(long));
    deadlocks
}

/// Where locks record no owner: threads of one process that are all stuck, on different locks.
fn suspects<'a>(threads: impl Iterator<Item = &'a Blocked>) -> impl Iterator<Item = Deadlock> {
    let mut processes = BTreeMap::<u32, BTreeMap<(&str, u64), &Blocked>>::new();
    for thread in
        threads.filter(|thread| thread.owner.is_none() && thread.waited_ns >= SUSPECT_AFTER_NS)
    {
        // Another program may hold a file's lock for as long as it likes.
        if thread.kind == Kind::File {
            continue;
        }
        // An rwlock's readers and writers sleep on the two halves of one word.
        let word = if thread.is_parked { 0 } else { thread.address.0 & !7 };
        processes.entry(thread.pid).or_default().entry((&thread.lock, word)).or_insert(thread);
    }
    let stuck = processes.into_values().filter(|locks| locks.len() > 1);
    stuck.map(|locks| deadlock(&locks.into_values().take(MOST_SUSPECTS).collect::<Vec<_>>(), false))
}

fn deadlock(members: &[&Blocked], confirmed: bool) -> Deadlock {
    Deadlock {
        threads: members
            .iter()
            .map(|thread| Thread { tid: thread.tid, comm: thread.site.comm.clone() })
            .collect(),
        locks: members.iter().map(|thread| thread.lock.clone()).collect(),
        confirmed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles(waits: &[(u32, Option<u32>)], waited_ns: u64) -> Vec<(Vec<u32>, bool)> {
        let blocked = |&(tid, owner): &(u32, Option<u32>)| Blocked {
            tid,
            lock: format!("lock{tid}"),
            scope: Scope::User,
            waited_ns,
            owner: owner.map(|tid| Thread { tid, comm: None }),
            ..Blocked::default()
        };
        let found = find(&waits.iter().map(blocked).collect::<Vec<_>>());
        found
            .iter()
            .map(|found| (found.threads.iter().map(|thread| thread.tid).collect(), found.confirmed))
            .collect()
    }

    #[test]
    fn only_the_threads_in_a_cycle_are_named() {
        let second = 1_000_000_000;
        assert_eq!(
            cycles(&[(1, Some(2)), (2, Some(3)), (3, Some(2)), (4, Some(3))], second),
            [(vec![2, 3], true)]
        );
        assert_eq!(cycles(&[(7, Some(7))], second), [(vec![7], true)]);
        assert_eq!(cycles(&[(1, Some(2)), (2, Some(9))], second), []);
        assert_eq!(cycles(&[(1, Some(2)), (2, Some(1))], 1000), []);
        assert_eq!(cycles(&[(1, None), (2, None)], second), [(vec![1, 2], false)]);
        assert_eq!(cycles(&[(1, None)], second), []);
    }

    #[test]
    fn locks_of_one_name_are_told_apart_by_address() {
        let suspects = |addresses: [u32; 2], is_parked| {
            let blocked = |address: u32| Blocked {
                tid: address,
                address: crate::schema::Address(address.into()),
                scope: Scope::User,
                waited_ns: SUSPECT_AFTER_NS,
                is_parked,
                ..Blocked::default()
            };
            find(&addresses.map(blocked)).len()
        };
        assert_eq!(
            [suspects([8, 64], false), suspects([8, 12], false), suspects([8, 64], true)],
            [1, 0, 0]
        );
    }
}
