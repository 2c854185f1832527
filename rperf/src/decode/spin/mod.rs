//! Whether an instruction is in a spin loop, and what the loop waits for.
//!
//! The code alone decides, so this works on stripped binaries and on a JIT's output. [`cycle`]
//! judges each way round the innermost loop. While a loop does no work, the one around it is
//! judged too, which finds the test-and-set around a waiting loop, and the wait around a back-off.

mod cycle;
mod role;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;

use self::cycle::Cycle;
use super::condition::Condition;
use super::formula::Formula;
use super::graph::{Graph, Loop, Node};
use super::instruction::{Flow, Operation};
use super::plan::Step;
use super::{Architecture, Code};

/// In instructions.
const LONGEST_RETRY: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spin {
    /// The loop's code, with that of the loops that retry or back off with it.
    pub range: Range<u64>,
    /// The address that it polls, in terms of the registers at the instruction.
    pub awaited: Option<Formula>,
    /// The access that polls it.
    pub poll: Option<Step>,
    pub role: Role,
    /// Holds if the poll that was just made ends the wait.
    exit: Option<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Takes a test-and-set, compare-and-swap, ticket or queue lock.
    Acquire,
    /// Waits for the last thread to arrive.
    Barrier,
    /// Waits for anything else.
    Flag,
}

impl Spin {
    /// The spin loop that holds the instruction `here`, if there is one.
    pub(super) fn at(graph: &Graph, here: Node) -> Option<Self> {
        let nest = graph.loops_around(here);
        let levels = spinning_levels(graph, here, &nest);
        let Some(outermost) = levels.len().checked_sub(1) else { return lone_pause(graph, here) };

        let cycles = || levels.iter().flatten();
        let nodes: BTreeSet<_> = cycles().flat_map(|cycle| cycle.nodes.iter().copied()).collect();
        let polling = (0..).zip(&levels).find_map(|(level, cycles): (usize, _)| {
            Some((level, cycles.iter().find(|cycle| cycle.poll.is_some())?))
        });
        let awaited = polling.and_then(|(level, cycle)| {
            // An outer loop's formula is for the start of the inner one.
            let inner = nest[..level].last().into_iter().flat_map(Loop::nodes);
            let mut inner = inner.filter_map(|node| graph.instruction(node));
            cycle.awaited.filter(|it| inner.all(|instruction| it.survives(instruction)))
        });
        let poll = polling.zip(awaited).and_then(|((_, cycle), address)| {
            Step::of(graph.instruction(cycle.nodes[cycle.poll?])?, address)
        });
        let role = match polling {
            _ if cycles().any(|cycle| cycle.tries_to_lock) => Role::Acquire,
            Some((level, cycle)) => role::of(graph, &nest[level..=outermost], cycle),
            None => Role::Flag,
        };
        let exit = levels[0].iter().find_map(|cycle| exit(graph, cycle, &nodes));
        Some(Self {
            range: range(graph, *nodes.first()?, *nodes.last()?)?,
            awaited,
            poll,
            role,
            exit,
        })
    }

    /// Whether a thread with these registers goes on waiting. An atomic that takes a free lock is
    /// slow enough to draw many samples, and those are no spinning.
    pub fn is_waiting(&self, registers: &[u64]) -> bool {
        !self.exit.is_some_and(|exit| exit.holds(registers))
    }
}

/// Whether the call that returns to `ip` is all that a loop does between its tries at a lock.
pub fn backs_off_from_lock(ip: u64, code: Code, architecture: Architecture) -> bool {
    use Operation::{BlockCopy, Call, CompareAndSwap, Swap, Untracked};
    let Some((graph, here)) = Graph::around(ip, code, architecture) else { return false };
    let Some(call) = here.checked_sub(1).filter(|it| graph.operation(*it) == Call) else {
        return false;
    };
    let only_tries = |nodes: &Vec<Node>| {
        let mut others = nodes.iter().filter(|it| **it != call).map(|it| graph.operation(*it));
        others.clone().any(|it| matches!(it, Swap | CompareAndSwap))
            && !others.any(|it| matches!(it, BlockCopy | Call | Untracked))
    };
    let innermost = graph.loops_around(call).into_iter().next();
    innermost.is_some_and(|it| graph.cycles(call, &it, LONGEST_RETRY).iter().any(only_tries))
}

/// The idle cycles of each loop around `here`, from the innermost to the last that spins.
fn spinning_levels(graph: &Graph, here: Node, nest: &[Loop]) -> Vec<Vec<Cycle>> {
    let mut levels: Vec<Vec<Cycle>> = Vec::new();
    for (level, around) in nest.iter().enumerate() {
        let inner = nest[..level].last();
        let start = inner.map_or(here, |inner| inner.headers[0]);
        let verdicts = cycle::judge_all(graph, start, around, inner);
        if !cycle::is_idle(&verdicts) {
            break;
        }
        levels.push(verdicts.into_iter().flatten().collect());
    }
    let last = levels.iter().rposition(|cycles| cycles.iter().any(Cycle::spins));
    levels.truncate(last.map_or(0, |last| last + 1));
    levels
}

/// A pause whose loop is in a caller, or is unrolled. A sample lands on it or just after it.
fn lone_pause(graph: &Graph, here: Node) -> Option<Spin> {
    let mut candidates = here.saturating_sub(1)..=here;
    let pause = candidates.find(|node| graph.operation(*node) == Operation::Pause)?;
    Some(Spin {
        range: range(graph, pause, here)?,
        awaited: None,
        poll: None,
        role: Role::Flag,
        exit: None,
    })
}

fn range(graph: &Graph, first: Node, last: Node) -> Option<Range<u64>> {
    let length = graph.instruction(last)?.length;
    Some(graph.address(first)..graph.address(last).checked_add(length.into())?)
}

/// When the first branch of `cycle` leaves the spin, if the registers at its start decide that.
fn exit(graph: &Graph, cycle: &Cycle, spin: &BTreeSet<Node>) -> Option<Condition> {
    let steps = cycle.nodes.iter().map(|node| graph.instruction(*node));
    let steps: Vec<_> = steps.collect::<Option<_>>()?;
    let at = steps.iter().position(|it| matches!(it.flow, Flow::Branch(_)))?;
    let branch = cycle.nodes[at];
    let mut others = graph.successors(branch).iter().filter(|next| !spin.contains(next));
    let leaves_by = others.next().filter(|_| cycle.waiting_branches >> at & 1 == 1)?;
    let leaves = steps[at].condition?.negated_if(*leaves_by == branch + 1);
    steps[..at].iter().rev().try_fold(leaves, |condition, it| condition.before(it))
}
