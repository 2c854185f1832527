//! The sum of the intervals so far, in bounded memory.

use crate::live::Identity;
use crate::live::watch::Interval;
use crate::reports::lock::Report;
use crate::reports::lock::report::{Blame, Lock, Open, Total, merge_blames};
use crate::reports::why;
use crate::schema::Site;

const MOST_LOCKS: usize = 500;
const MOST_SITES: usize = 24;
const MOST_WARNINGS: usize = 20;

pub fn add(totals: &mut Option<Interval>, interval: Interval) {
    let (mut locks, budget) = totals.take().map_or((None, None), |it| (Some(it.locks), it.budget));
    add_locks(&mut locks, interval.locks);
    let budget = interval.budget.map(|next| add_budget(budget.unwrap_or_default(), next));
    *totals = locks.map(|locks| Interval { locks, budget, latency: None });
}

/// Keeps only what the bar and the notes show.
fn add_budget(mut sum: why::Report, next: why::Report) -> why::Report {
    next.budget_ns.into_iter().for_each(|(kind, ns)| *sum.budget_ns.entry(kind).or_default() += ns);
    sum.header.warnings.clear();
    sum.header.merge(next.header);
    sum
}

/// What is true only at a moment comes from the newest interval.
fn add_locks(totals: &mut Option<Report>, mut interval: Report) {
    lists(&mut interval).into_iter().flatten().for_each(as_class);
    let sum = match totals {
        None => totals.insert(interval),
        Some(sum) => {
            (sum.blocked, sum.deadlocks) = Default::default();
            lists(sum).into_iter().flatten().for_each(|lock| lock.figures.open = Open::default());
            sum.merge(interval);
            sum
        }
    };
    let mut dropped = 0;
    for locks in lists(sum) {
        dropped += locks
            .drain(locks.len().min(MOST_LOCKS)..)
            .map(|lock| lock.figures.contended)
            .sum::<u64>();
        for lock in locks {
            as_class(lock);
            shorten(&mut lock.waiters);
            shorten(&mut lock.holders);
        }
    }
    sum.header.lose("waits_on_minor_locks", dropped);
    sum.header.warnings.truncate(MOST_WARNINGS);
}

fn lists(report: &mut Report) -> [&mut Vec<Lock>; 3] {
    [&mut report.locks, &mut report.idle, &mut report.unclassified]
}

/// Forgets which addresses, processes and threads a row came from: there is no end to those.
fn as_class(lock: &mut Lock) {
    lock.name = Identity::of(lock).name;
    (lock.address, lock.pid, lock.thread, lock.cgroup, lock.parts) = Default::default();
}

/// Folds the least sites into one, so that the shares of the others stay true.
fn shorten(blames: &mut Vec<Blame>) {
    if blames.len() <= MOST_SITES {
        return;
    }
    let site = Site { function: Some("(other)".into()), ..Site::default() };
    let mut other = Blame { site, wait_ns: Total::default(), ..Blame::default() };
    for blame in blames.drain(MOST_SITES - 1..) {
        other.contended += blame.contended;
        other.wait_ns.total += blame.wait_ns.total;
        other.estimated |= blame.estimated;
    }
    *blames = merge_blames(blames.iter().chain([&other]));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::example;

    #[test]
    fn totals_stay_bounded_and_account_for_every_wait() {
        let mut totals = None;
        for second in 0..40 {
            let names: Vec<_> = (0..20).map(|n| format!("lock{second}_{n}")).collect();
            let array = format!("array[{second}]");
            let mut locks = vec![(array.as_str(), &[900u64][..])];
            locks.extend(names.iter().map(|name| (name.as_str(), &[5u64][..])));
            let mut interval = example(&locks);
            let site = Site { comm: Some(format!("worker{second}")), ..Site::default() };
            let waiter = Blame { site, wait_ns: Total { total: 900 }, ..Blame::default() };
            interval.locks[0].waiters.push(waiter);
            interval.locks[0].figures.open = Open { count: 1, wait_ns: 7 };
            add_locks(&mut totals, interval);
        }
        let totals = totals.unwrap();
        let kept: u64 = totals.locks.iter().map(|lock| lock.figures.contended).sum();
        assert_eq!(totals.locks.len(), MOST_LOCKS);
        assert_eq!(kept + totals.header.lost["waits_on_minor_locks"], 40 * 21);
        let array = &totals.locks[0];
        assert_eq!((array.name.as_str(), array.figures.open.count), ("array[]", 1));
        assert!(array.waiters.len() <= MOST_SITES && array.parts.is_empty());
        assert_eq!(array.waiters.iter().map(|blame| blame.wait_ns.total).sum::<u64>(), 40 * 900);
    }
}
