//! The stacks of a lock report.

use super::report::{Blame, Lock, Report};
use crate::output::profile::{Profile, Stack};
use crate::output::units::Unit;
use crate::report::Site;

/// Each stack starts with its lock.
pub fn waiters_and_holders(report: &Report) -> [Profile; 2] {
    let blamed = |lock: &Lock, blames: &[Blame]| {
        let stack = |blame: &Blame| Stack {
            estimated: blame.estimated,
            ..Stack::at(&[&lock.name], &blame.site, blame.contended, blame.wait_ns.total)
        };
        blames.iter().map(stack).collect::<Vec<_>>()
    };
    // Waits without a known waiter still count, or their lock would look smaller than it is.
    let waiters = report.locks.iter().flat_map(|lock| {
        let mut stacks = blamed(lock, &lock.waiters);
        let rest = |whole, part: fn(&Stack) -> u64| {
            stacks.iter().map(part).fold(whole, u64::saturating_sub)
        };
        let count = rest(lock.figures.contended, |stack| stack.count);
        let weight = rest(lock.figures.wait_ns.total, |stack| stack.weight);
        if weight > lock.figures.wait_ns.total / 1000 {
            stacks.push(Stack::at(&[&lock.name], &Site::default(), count, weight));
        }
        stacks
    });
    let holders = report.locks.iter().flat_map(|lock| blamed(lock, &lock.holders));
    [
        Profile { names: ["contentions", "delay"], unit: Unit::Ns, stacks: waiters.collect() },
        Profile {
            names: ["contentions_caused", "delay_caused"],
            unit: Unit::Ns,
            stacks: holders.collect(),
        },
    ]
}
