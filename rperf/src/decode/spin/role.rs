//! What a loop that only reads is waiting for, going by the code before and after it.

use super::Role;
use super::cycle::{Cycle, LONGEST_CYCLE};
use crate::decode::dataflow::Value;
use crate::decode::dataflow::path::{Executed, LONGEST_PATH, Machine, Positions, positions};
use crate::decode::graph::{Graph, Loop, Node};
use crate::decode::instruction::Operation;

const LONGEST_APPROACH: usize = LONGEST_PATH - LONGEST_CYCLE;
/// How many instructions to follow in search of a write to the awaited word.
const LONGEST_SEARCH: usize = 96;
/// The same for an attempt on a lock that was just seen to be free.
const LONGEST_SEARCH_FOR_ATTEMPT: usize = 16;

/// `cycle` polls, and goes round the first of `loops`, which all spin.
pub fn of(graph: &Graph, loops: &[Loop], cycle: &Cycle) -> Role {
    let mut roles = Vec::new();
    for spin in loops {
        for (at, header) in cycle.nodes.iter().enumerate() {
            if !spin.headers.contains(header) {
                continue;
            }
            let length = cycle.nodes.len();
            let round = [&cycle.nodes[at..], &cycle.nodes[..at]].concat();
            let poll = cycle.poll.map_or(0, |poll| (poll + length - at) % length);
            let approaches = graph.approaches(*header, spin, LONGEST_APPROACH);
            let waits = approaches.iter().filter_map(|it| Wait::new(graph, spin, it, &round, poll));
            roles.extend(waits.map(|wait| wait.role()));
        }
    }
    [Role::Barrier, Role::Acquire].into_iter().find(|it| roles.contains(it)).unwrap_or(Role::Flag)
}

/// One way into a spin loop, and once round it.
struct Wait<'a> {
    graph: &'a Graph<'a>,
    spin: &'a Loop,
    path: Vec<Node>,
    executed: Vec<Executed<'a>>,
    /// The positions at which the loop starts, and at which it polls.
    entry: usize,
    poll: usize,
    awaited: Value,
}

impl<'a> Wait<'a> {
    fn new(
        graph: &'a Graph,
        spin: &'a Loop,
        approach: &[Node],
        round: &[Node],
        poll: usize,
    ) -> Option<Self> {
        let path = [approach, round].concat();
        let executed = Machine::new(graph.architecture).run(graph, &path)?;
        let (entry, poll) = (approach.len(), approach.len() + poll);
        let awaited = executed[poll].place()?;
        Some(Self { graph, spin, path, executed, entry, poll, awaited })
    }

    fn role(&self) -> Role {
        // An attempt may fail and go back to waiting. A swap that cannot is only a store.
        let is_attempt = |(node, operation): (Node, Operation)| {
            operation == Operation::CompareAndSwap
                || operation == Operation::Swap
                    && self.graph.leads(node, self.path[self.entry], |_| true)
        };
        if self.is_skipped_by_the_releaser() || self.awaits_its_own_count() {
            Role::Barrier
        } else if self.has_joined_a_queue()
            || self.write_after_exit(None, LONGEST_SEARCH_FOR_ATTEMPT).is_some_and(is_attempt)
        {
            Role::Acquire
        } else {
            Role::Flag
        }
    }

    /// The position of the last atomic before the loop, and the instructions that give its result.
    fn last_atomic(&self) -> Option<(usize, Positions)> {
        let approach = &self.executed[..self.entry];
        let at = approach
            .iter()
            .rposition(|it| it.instruction.operation.is_atomic() && !it.is_on_stack)?;
        let address = approach[at].place();
        let reads_there = |it: &Executed| it.is_fresh_load && it.place() == address;
        // A store-exclusive's result came from the load before it.
        let load = approach[..=at].iter().rposition(reads_there)?;
        Some((at, 1 << load))
    }

    fn is_count(&self, at: usize, result: Positions) -> bool {
        match self.executed[at].instruction.operation {
            Operation::StoreExclusive => self.executed[at].input.sources & result != 0,
            operation => operation == Operation::FetchAndUpdate,
        }
    }

    /// Whether it adds to a word, and then waits for that word. A ticket lock may add to one half
    /// of a word and wait for the other.
    fn awaits_its_own_count(&self) -> bool {
        let size = |at: usize| self.executed[at].instruction.operand.map(|it| it.size);
        self.last_atomic().is_some_and(|(at, result)| {
            self.is_count(at, result)
                && self.executed[at].place() == Some(self.awaited)
                && size(at) == size(self.poll)
        })
    }

    /// Whether it waits for a ticket that it drew, or behind the thread that a swap returned.
    fn has_joined_a_queue(&self) -> bool {
        let Some((at, result)) = self.last_atomic() else { return false };
        let decides = |it: &Executed| {
            it.instruction.operation == Operation::Jump && it.input.sources & result != 0
        };
        let points = |it: &Executed| it.address.is_some_and(|it| it.sources & result != 0);
        match self.is_count(at, result) {
            true => self.executed[self.entry..].iter().any(|it| decides(it) || points(it)),
            false => self.executed[at..].iter().any(|it| decides(it) || points(it)),
        }
    }

    /// Whether a branch before the loop sends some thread to write the awaited word instead of
    /// waiting. A lock's holder writes it too, but that is where the waiters go next.
    fn is_skipped_by_the_releaser(&self) -> bool {
        let attempts = positions(&self.executed[..self.entry], |it| {
            it.instruction.operation == Operation::CompareAndSwap
                && it.place() == Some(self.awaited)
        });
        let releases = |at: usize| {
            let branch = self.path[at];
            let Some((write, operation)) = self.write_after(at, Some(branch), LONGEST_SEARCH)
            else {
                return false;
            };
            // A producer that was chosen by such a branch stays in a loop of its own.
            let repeats = self.graph.leads(write, write, |node| node != branch);
            (!repeats || operation == Operation::StoreExclusive)
                && operation != Operation::CompareAndSwap
                && self.write_after_exit(Some(branch), 2 * LONGEST_SEARCH).is_none()
        };
        // The count may have been made by a call, or by the caller.
        let count = self.last_atomic().filter(|(at, result)| self.is_count(*at, *result));
        let counts = count.map_or(0, |(_, result)| result)
            | positions(&self.executed, |it| it.instruction.operation == Operation::Call);
        let loads = positions(&self.executed, |it| it.is_fresh_load);
        let tests_count = |at: &usize| {
            let sources = self.executed[*at].input.sources;
            sources & counts != 0 || sources & loads == 0
        };
        attempts == 0 && (0..self.entry).filter(tests_count).any(releases)
    }

    fn write_after_exit(&self, avoided: Option<Node>, most: usize) -> Option<(Node, Operation)> {
        (self.entry..self.path.len()).find_map(|at| self.write_after(at, avoided, most))
    }

    /// The nearest write to the awaited word, on the side of the branch at position `at` that the
    /// path does not take. The search passes neither the loop nor `avoided`.
    fn write_after(
        &self,
        at: usize,
        avoided: Option<Node>,
        most: usize,
    ) -> Option<(Node, Operation)> {
        let taken = *self.path.get(at + 1).unwrap_or(&self.path[self.entry]);
        let other = *self.graph.successors(self.path[at]).iter().find(|next| **next != taken)?;
        let mut machine = Machine::new(self.graph.architecture);
        machine.run(self.graph, &self.path[..=at])?;
        let mut queue = std::collections::VecDeque::from([(other, machine)]);
        let mut seen = Vec::from_iter(avoided);
        while let Some((node, mut machine)) = queue.pop_front().filter(|_| seen.len() < most) {
            let is_new = !self.spin.contains(node) && !seen.contains(&node);
            let Some(next) = self.graph.instruction(node).filter(|_| is_new) else { continue };
            seen.push(node);
            let executed = machine.step(next, 0);
            if executed.writes() && executed.place() == Some(self.awaited) {
                return Some((node, next.operation));
            }
            queue.extend(self.graph.successors(node).iter().map(|next| (*next, machine.clone())));
        }
        None
    }
}
