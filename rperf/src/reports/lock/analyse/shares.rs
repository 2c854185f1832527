//! Shares a lock's exact total out among its sites, of which some were only sampled.

use crate::sources::locks::totals::{StackTotals, Weight};

/// A site's waits and time, and whether they are an estimate.
pub type Share = (Weight, bool);

fn sum(weights: impl Iterator<Item = Weight>) -> Weight {
    weights.fold(Weight::default(), |mut sum, weight| {
        sum += weight;
        sum
    })
}

fn scaled(value: u64, to: u64, from: u64) -> u64 {
    (u128::from(value) * u128::from(to)).checked_div(from.into()).unwrap_or(0) as u64
}

/// What the exact stacks leave of `total` goes to the sampled ones, in proportion. Also returns
/// what is left if there are none.
pub fn of_waiters(stacks: &[&StackTotals], total: Weight) -> (Vec<Share>, Weight) {
    let exact = sum(stacks.iter().map(|stack| stack.exact));
    let sampled = sum(stacks.iter().map(|stack| stack.estimated));
    let rest = Weight {
        waits: total.waits.saturating_sub(exact.waits),
        ns: total.ns.saturating_sub(exact.ns),
    };
    let share = |stack: &&StackTotals| {
        let mut share = stack.exact;
        share += Weight {
            waits: scaled(stack.estimated.waits, rest.waits, sampled.waits),
            ns: scaled(stack.estimated.ns, rest.ns, sampled.ns),
        };
        (share, rest.waits > 0)
    };
    (stacks.iter().map(share).collect(), if sampled.ns == 0 { rest } else { Weight::default() })
}

/// Holders were looked for during `followed_ns` of `total_ns`, and cannot have caused more than
/// `most_ns`. Waking up and unseen holds are nobody's fault, so the shares may add up to less.
pub fn of_holders(
    stacks: &[&StackTotals],
    total_ns: u64,
    followed_ns: u64,
    most_ns: u64,
) -> Vec<Share> {
    let raw = |stack: &StackTotals| sum([stack.exact, stack.estimated].into_iter());
    let blamed_ns = sum(stacks.iter().map(|stack| raw(stack))).ns;
    let is_partial = followed_ns < total_ns && followed_ns > 0;
    let whole_ns =
        if is_partial { scaled(blamed_ns, total_ns, followed_ns) } else { blamed_ns }.min(most_ns);
    let is_estimate = whole_ns != blamed_ns || stacks.iter().any(|stack| stack.estimated.ns > 0);
    let share = |stack: &&StackTotals| {
        let Weight { waits, ns } = raw(stack);
        (
            Weight {
                waits: scaled(waits, whole_ns, blamed_ns).max(1),
                ns: scaled(ns, whole_ns, blamed_ns),
            },
            is_estimate,
        )
    };
    stacks.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weight(waits: u64, ns: u64) -> Weight {
        Weight { waits, ns }
    }

    fn stack(exact: Weight, estimated: Weight) -> StackTotals {
        StackTotals { exact, estimated, ..StackTotals::default() }
    }

    #[test]
    fn complete_stacks_stay_exact() {
        let only = stack(weight(3, 300), weight(0, 0));
        assert_eq!(
            of_waiters(&[&only], weight(3, 300)),
            (vec![(weight(3, 300), false)], weight(0, 0))
        );
        assert_eq!(of_holders(&[&only], 310, 310, 310), [(weight(3, 300), false)]);
    }

    #[test]
    fn samples_share_what_the_exact_stacks_leave() {
        let (long, often) =
            (stack(weight(1, 1000), weight(10, 100)), stack(weight(0, 0), weight(30, 300)));
        let (shares, rest) = of_waiters(&[&long, &often], weight(81, 1800));
        assert_eq!(shares, [(weight(21, 1200), true), (weight(60, 600), true)]);
        assert_eq!(rest, weight(0, 0));
        assert_eq!(of_waiters(&[], weight(5, 50)).1, weight(5, 50));
    }

    #[test]
    fn holders_are_scaled_to_all_waits_but_never_past_them() {
        let holder = stack(weight(1, 80), weight(0, 0));
        assert_eq!(of_holders(&[&holder], 1000, 100, 1000), [(weight(10, 800), true)]);
        assert_eq!(of_holders(&[&holder], 40, 40, 40), [(weight(1, 40), true)]);
    }
}
