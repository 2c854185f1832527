//! Rows are sums of parts. A part is the finest thing that was recorded: one lock, or one
//! thread's or cgroup's waits for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::kind::Kind;
use super::lock::{Blame, Lock};
use crate::schema::Site;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    /// By name and type. The elements of an array of locks are one class.
    #[default]
    Class,
    Address,
    Thread,
    Cgroup,
}

pub fn parts_of(rows: impl IntoIterator<Item = Lock>) -> Vec<Lock> {
    let parts = |row: Lock| if row.parts.is_empty() { vec![row] } else { parts_of(row.parts) };
    rows.into_iter().flat_map(parts).collect()
}

/// Sums the parts into rows, worst first.
pub fn group(parts: Vec<Lock>, grouping: Grouping) -> Vec<Lock> {
    let identity = |part: &Lock| {
        let Lock { name, scope, kind, address, pid, thread, cgroup, .. } = part;
        (name.clone(), *scope, kind.clone(), *address, *pid, thread.clone(), cgroup.clone())
    };
    let mut parts: Vec<_> = sets(parts, identity).map(|equals| sum(&equals)).collect();
    worst_first(&mut parts);
    let mut rows: Vec<_> = match grouping {
        Grouping::Class => {
            sets(parts, |part| (class_of(&part.name), part.scope, part.kind.clone()))
                .map(lock_row)
                .collect()
        }
        Grouping::Address => {
            let key = |part: &Lock| {
                (part.name.clone(), part.scope, part.kind.clone(), part.address, part.pid)
            };
            sets(parts, key).map(lock_row).collect()
        }
        Grouping::Thread => {
            let name = |row: &Lock| row.thread.as_ref().and_then(|thread| thread.comm.clone());
            sets(parts, |part| part.thread.clone()).map(|parts| named_row(parts, name)).collect()
        }
        Grouping::Cgroup => sets(parts, |part| part.cgroup.clone())
            .map(|parts| named_row(parts, |row| row.cgroup.clone()))
            .collect(),
    };
    worst_first(&mut rows);
    rows
}

fn sets<K: Ord>(parts: Vec<Lock>, key: impl Fn(&Lock) -> K) -> impl Iterator<Item = Vec<Lock>> {
    let mut sets = BTreeMap::<K, Vec<Lock>>::new();
    parts.into_iter().for_each(|part| sets.entry(key(&part)).or_default().push(part));
    sets.into_values()
}

fn worst_first(rows: &mut [Lock]) {
    rows.sort_by_key(|row| Reverse((row.figures.lost_time_ns(), row.figures.acquired)));
}

fn lock_row(mut parts: Vec<Lock>) -> Lock {
    match parts.len() {
        1 => parts.remove(0),
        _ => Lock { parts: parts.clone(), ..sum(&parts) },
    }
}

/// A thread or a cgroup. Holders and hold times belong to locks, so such a row has none.
fn named_row(parts: Vec<Lock>, name: impl Fn(&Lock) -> Option<String>) -> Lock {
    let row = sum(&parts);
    Lock { name: name(&row).unwrap_or_else(|| "(other)".into()), holders: Vec::new(), parts, ..row }
}

fn sum(parts: &[Lock]) -> Lock {
    fn common<T: PartialEq + Clone>(parts: &[Lock], field: impl Fn(&Lock) -> &T) -> Option<T> {
        let first = field(parts.first()?);
        parts.iter().all(|part| field(part) == first).then(|| first.clone())
    }
    let mut row = Lock {
        name: common(parts, |part| &part.name).unwrap_or_else(|| class_of(&parts[0].name)),
        scope: parts[0].scope,
        kind: common(parts, |part| &part.kind).unwrap_or(Kind::Mixed),
        address: common(parts, |part| &part.address).flatten(),
        pid: common(parts, |part| &part.pid).flatten(),
        thread: common(parts, |part| &part.thread).flatten(),
        cgroup: common(parts, |part| &part.cgroup).flatten(),
        waiters: merge_blames(parts.iter().flat_map(|part| &part.waiters)),
        holders: merge_blames(parts.iter().flat_map(|part| &part.holders)),
        evidence: parts.iter().find_map(|part| part.evidence.clone()),
        ..Lock::default()
    };
    parts.iter().for_each(|part| row.figures.add(&part.figures));
    row.figures.settle();
    row
}

/// Adds up the entries for each site, worst first.
pub fn merge_blames<'a>(blames: impl IntoIterator<Item = &'a Blame>) -> Vec<Blame> {
    let mut sites = BTreeMap::<&Site, Blame>::new();
    for blame in blames {
        let add = |sum: &mut Blame| {
            sum.tid = sum.tid.filter(|_| sum.tid == blame.tid);
            sum.contended = sum.contended.saturating_add(blame.contended);
            sum.wait_ns.total = sum.wait_ns.total.saturating_add(blame.wait_ns.total);
            sum.estimated |= blame.estimated;
        };
        sites.entry(&blame.site).and_modify(add).or_insert_with(|| blame.clone());
    }
    let mut merged: Vec<_> = sites.into_values().collect();
    merged.sort_by_key(|blame| Reverse(blame.wait_ns.total));
    merged
}

/// `buckets[].lock` for `buckets[17].lock`.
pub fn class_of(name: &str) -> String {
    let without_index =
        |piece: &'_ str| match piece.trim_start_matches(|c: char| c.is_ascii_digit()) {
            rest if rest.starts_with(']') => rest.to_owned(),
            _ => piece.to_owned(),
        };
    name.split('[').map(without_index).collect::<Vec<_>>().join("[")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::reports::lock::report::{Thread, Total};
    use crate::schema::Address;

    fn part((index, tid, waits): (u64, u32, Vec<u64>)) -> Lock {
        let mut part = Lock {
            name: format!("{}[{index}]", ["even", "odd"][index as usize % 2]),
            address: Some(Address(index)),
            thread: Some(Thread { tid, comm: Some("worker".into()) }),
            ..Lock::default()
        };
        waits.iter().for_each(|ns| part.figures.add_waits(*ns, 1));
        let wait_ns = Total { total: part.figures.wait_ns.total };
        part.waiters.push(Blame {
            tid: Some(tid),
            contended: waits.len() as u64,
            wait_ns,
            ..Blame::default()
        });
        part
    }

    fn parts() -> impl Strategy<Value = Vec<Lock>> {
        let waits = prop::collection::vec(1..1_000_000u64, 1..8);
        prop::collection::vec((0..6u64, 1..4u32, waits).prop_map(part), 1..20)
    }

    #[test]
    fn the_elements_of_an_array_share_a_row() {
        let rows = group(
            vec![part((0, 1, vec![10])), part((2, 1, vec![30])), part((1, 1, vec![5]))],
            Grouping::Class,
        );
        let summary: Vec<_> =
            rows.iter().map(|row| (row.name.as_str(), row.figures.wait_ns.avg)).collect();
        assert_eq!(summary, [("even[]", 20), ("odd[1]", 5)]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(64))]

        #[test]
        fn any_grouping_keeps_the_total_and_can_be_undone(parts in parts()) {
            let total = |rows: &[Lock]| rows.iter().map(|row| row.figures.wait_ns.total).sum::<u64>();
            let classes = group(parts.clone(), Grouping::Class);
            for grouping in [Grouping::Class, Grouping::Address, Grouping::Thread, Grouping::Cgroup] {
                let rows = group(parts.clone(), grouping);
                prop_assert_eq!(total(&rows), total(&parts));
                prop_assert_eq!(&group(parts_of(rows), Grouping::Class), &classes);
            }
        }

        #[test]
        fn doubling_doubles_counts_and_keeps_percentiles(parts in parts()) {
            let twice = group([parts.clone(), parts.clone()].concat(), Grouping::Class);
            for (once, twice) in group(parts, Grouping::Class).iter().zip(&twice) {
                let (a, b) = (once.figures.wait_ns, twice.figures.wait_ns);
                prop_assert_eq!(2 * once.figures.contended, twice.figures.contended);
                prop_assert_eq!(2 * once.waiters[0].wait_ns.total, twice.waiters[0].wait_ns.total);
                prop_assert_eq!((a.avg, a.min, a.max, a.p50, a.p99), (b.avg, b.min, b.max, b.p50, b.p99));
            }
        }
    }
}
