//! The stacks of a lock report.

use std::collections::{BTreeMap, BTreeSet};

use super::report::{Blame, Lock, Report};
use crate::output::profile::{Profile, Stack};
use crate::schema::Site;
use crate::text::units::Unit;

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
        Profile {
            names: ["contentions", "delay"],
            unit: Unit::Ns,
            stacks: rejoined(waiters.collect()),
        },
        Profile {
            names: ["contentions_caused", "delay_caused"],
            unit: Unit::Ns,
            stacks: rejoined(holders.collect()),
        },
    ]
}

/// A deep stack is cut at its root, so one path would start at several functions. Where the other
/// stacks show only one caller of such a function, that is put back. Else the cut is marked.
fn rejoined(mut stacks: Vec<Stack>) -> Vec<Stack> {
    let mut callers = BTreeMap::<_, BTreeMap<_, _>>::new();
    for stack in &stacks {
        for pair in stack.frames[1..].windows(2).filter(|pair| pair[0].0 != pair[1].0) {
            let known = callers.entry((stack.thread.clone(), pair[1].0.clone())).or_default();
            known.insert(pair[0].0.clone(), pair[0].1.clone());
        }
    }
    for stack in &mut stacks {
        let mut seen = BTreeSet::new();
        while let Some((root, _)) = stack.frames.get(1)
            && let Some(known) = callers.get(&(stack.thread.clone(), root.clone()))
        {
            let only =
                known.first_key_value().filter(|_| known.len() == 1 && seen.insert(root.clone()));
            let Some((function, source)) = only else {
                stack.frames.insert(1, ("[cut]".into(), None));
                break;
            };
            stack.frames.insert(1, (function.clone(), source.clone()));
        }
    }
    stacks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_was_cut_at_different_depths_has_one_root() {
        let folded = |paths: &[&str]| {
            let stack = |path: &&str| {
                let site =
                    Site { stack: path.rsplit(' ').map(String::from).collect(), ..Site::default() };
                Stack::at(&["lock"], &site, 1, 1)
            };
            let stacks = rejoined(paths.iter().map(stack).collect());
            Profile { names: ["", ""], unit: Unit::Ns, stacks }.folded()
        };
        assert_eq!(
            folded(&["a b c", "b c d", "c d e"]),
            "lock;a;b;c 1\nlock;a;b;c;d 1\nlock;a;b;c;d;e 1\n"
        );
        assert_eq!(folded(&["a c", "b c", "c d"]), "lock;[cut];c;d 1\nlock;a;c 1\nlock;b;c 1\n");
    }
}
