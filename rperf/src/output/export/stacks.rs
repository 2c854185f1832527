//! The stacks of each kind of report.

use super::profile::{Profile, Stack};
use crate::output::compare::Unit;
use crate::report::Site;
use crate::reports::c2c::report as c2c;
use crate::reports::lock;
use crate::reports::lock::report::{Blame, Lock};

/// Each stack starts with the line and the field that it touched.
pub fn accesses(report: &c2c::Report) -> Profile {
    let mut stacks = Vec::new();
    for line in &report.lines {
        for offset in &line.offsets {
            let field = offset.name.clone().unwrap_or_else(|| format!("offset {}", offset.offset));
            for thread in &offset.threads {
                let site = Site { comm: thread.comm.clone(), ..offset.site.clone() };
                let (count, weight) = (thread.usage.accesses(), thread.usage.samples);
                stacks.push(Stack::at(&[&line.name, &field], &site, count, weight));
            }
        }
    }
    Profile { names: ["accesses", "samples"], unit: Unit::Count, stacks }
}

/// Each stack starts with its lock.
pub fn waiters_and_holders(report: &lock::Report) -> [Profile; 2] {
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
