//! False sharing or true: from who used which bytes of a line to the conflicts among them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::report::{Conflict, Verdict};
use crate::sources::memory::access::Bytes;

/// A kind of sharing with less than a twentieth of a line's evidence is left out of its verdict,
/// so that a thread which sums the counters now and then does not make them truly shared.
const SIGNIFICANT: u64 = 20;
const MOST_CONFLICTS_OF_A_KIND: usize = 32;

pub type Clashes = BTreeMap<[Bytes; 2], u64>;

/// Who used one range of bytes.
#[derive(Debug, Default)]
pub struct Users {
    pub is_written: bool,
    /// Accesses by thread and CPU. The CPU is `None` for a thread that was seen on several.
    pub accesses: BTreeMap<(u32, Option<u32>), u64>,
}

pub type Uses = BTreeMap<Bytes, Users>;

impl Users {
    fn tids(&self) -> BTreeSet<u32> {
        self.accesses.keys().map(|(tid, _)| *tid).collect()
    }

    /// Whether the two have more than one thread between them.
    pub fn may_clash_with(&self, other: &Self) -> bool {
        self.tids().union(&other.tids()).nth(1).is_some()
    }

    /// The accesses of all but `user`, and of those that shared its CPU.
    fn apart_from(&self, user: (u32, Option<u32>)) -> u64 {
        let is_apart =
            |(tid, cpu): (u32, Option<u32>)| tid != user.0 && (cpu.is_none() || cpu != user.1);
        self.accesses.iter().filter(|(other, _)| is_apart(**other)).map(|(_, count)| count).sum()
    }

    /// How much the busiest user of these bytes and the other users of `other` have to clash with.
    fn against(&self, other: &Self) -> u64 {
        let busiest = self.accesses.iter().max_by_key(|(_, count)| **count);
        busiest.map_or(0, |(user, count)| other.apart_from(*user).min(*count))
    }
}

/// For a line that the hardware saw move between caches, so that time need not be consulted.
pub fn clashes_among(uses: &Uses) -> Clashes {
    let pairs = |needs_a_write: bool| {
        let pairs = uses.iter().flat_map(|a| uses.range(a.0..).map(move |b| (a, b)));
        pairs
            .filter(|((_, a), (_, b))| !needs_a_write || a.is_written || b.is_written)
            .map(|((first, a), (second, b))| ([*first, *second], a.against(b).max(b.against(a))))
            .filter(|(_, weight)| *weight > 0)
            .collect::<Clashes>()
    };
    // Something was written, or the line would not have moved; some CPUs do not sample stores.
    Some(pairs(true)).filter(|found| !found.is_empty()).unwrap_or_else(|| pairs(false))
}

pub fn conflicts(clashes: &Clashes, uses: &Uses) -> Vec<Conflict> {
    let total: u64 = clashes.values().sum();
    let on_same_bytes = clashes.iter().filter(|([a, b], _)| a.overlaps(*b));
    let has_true_sharing =
        on_same_bytes.map(|(_, weight)| weight).sum::<u64>() * SIGNIFICANT >= total;
    // The threads of each range that several threads use and one writes.
    let shared: BTreeMap<Bytes, BTreeSet<u32>> = (uses.keys().filter(|_| has_true_sharing))
        .filter_map(|bytes| {
            let users =
                || uses.iter().filter(|(other, _)| other.overlaps(*bytes)).map(|(_, users)| users);
            let tids: BTreeSet<_> = users().flat_map(Users::tids).collect();
            (tids.len() > 1 && users().any(|users| users.is_written)).then_some((*bytes, tids))
        })
        .collect();
    let conflict = |(&[a, b], &weight): (&[Bytes; 2], &u64)| {
        let kind = match (shared.get(&a), shared.get(&b)) {
            _ if a.overlaps(b) => Verdict::TrueSharing,
            // Like a lock and what it guards, they would move between the same threads if parted.
            (Some(ours), Some(theirs)) if !ours.is_disjoint(theirs) => return None,
            _ => Verdict::FalseSharing,
        };
        Some(Conflict { kind, between: [a, b], weight })
    };
    let mut conflicts: Vec<_> = clashes.iter().filter_map(conflict).collect();
    let weight_of =
        |kind| conflicts.iter().filter(|it| it.kind == kind).map(|it| it.weight).sum::<u64>();
    let has_false_sharing = weight_of(Verdict::FalseSharing) * SIGNIFICANT >= total;
    conflicts.retain(|conflict| match conflict.kind {
        Verdict::FalseSharing => has_false_sharing,
        _ => has_true_sharing,
    });
    keep_worst(conflicts)
}

/// Sums equal conflicts, and keeps the weightiest of each kind, first.
pub fn keep_worst(conflicts: Vec<Conflict>) -> Vec<Conflict> {
    let mut sums: BTreeMap<_, u64> = BTreeMap::new();
    for Conflict { kind, between, weight } in conflicts {
        let sum = sums.entry((kind, between)).or_default();
        *sum = sum.saturating_add(weight);
    }
    let mut conflicts: Vec<_> = sums
        .into_iter()
        .map(|((kind, between), weight)| Conflict { kind, between, weight })
        .collect();
    conflicts.sort_by_key(|conflict| Reverse(conflict.weight));
    let mut kept: BTreeMap<Verdict, usize> = BTreeMap::new();
    conflicts.retain(|conflict| {
        *kept.entry(conflict.kind).and_modify(|kept| *kept += 1).or_insert(1)
            <= MOST_CONFLICTS_OF_A_KIND
    });
    conflicts
}

pub fn of(conflicts: &[Conflict]) -> Option<Verdict> {
    let kinds = conflicts.iter().map(|conflict| conflict.kind);
    kinds.reduce(|all, kind| if all == kind { all } else { Verdict::Both })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each use is (thread and its CPU, offset, writes, accesses).
    fn judge(accesses: &[(u32, u8, bool, u64)]) -> Option<Verdict> {
        let mut uses = Uses::new();
        for &(tid, offset, writes, count) in accesses {
            let users = uses.entry(Bytes { offset, size: 8 }).or_default();
            users.is_written |= writes;
            users.accesses.insert((tid, Some(tid)), count);
        }
        of(&conflicts(&clashes_among(&uses), &uses))
    }

    #[test]
    fn neighbours_are_false_sharing_even_if_summed_now_and_then() {
        let (a, b) = ((1, 0, true, 500), (2, 8, true, 500));
        assert_eq!(judge(&[a, b]), Some(Verdict::FalseSharing));
        assert_eq!(judge(&[a, b, (3, 0, false, 2), (3, 8, false, 2)]), Some(Verdict::FalseSharing));
    }

    #[test]
    fn a_lock_and_its_data_are_true_sharing() {
        let uses = [(1, 0, true, 500), (2, 0, true, 500), (1, 8, true, 90), (2, 8, true, 90)];
        assert_eq!(judge(&uses), Some(Verdict::TrueSharing));
    }

    #[test]
    fn a_shared_counter_beside_another_field_is_both() {
        let counter = [(1, 0, true, 500), (2, 0, true, 500)];
        let constant = [(1, 8, false, 300), (2, 8, false, 300)];
        let other_counter = [(3, 8, true, 500), (4, 8, true, 500)];
        assert_eq!(judge(&[counter, constant].concat()), Some(Verdict::Both));
        assert_eq!(judge(&[counter, other_counter].concat()), Some(Verdict::Both));
    }

    #[test]
    fn loads_alone_still_give_a_verdict_unless_one_side_is_missing() {
        assert_eq!(judge(&[(1, 0, false, 9), (2, 8, false, 9)]), Some(Verdict::FalseSharing));
        assert_eq!(judge(&[(1, 0, false, 9), (2, 0, false, 9)]), Some(Verdict::TrueSharing));
        assert_eq!(judge(&[(1, 0, false, 9), (1, 8, false, 9)]), None);
    }
}
