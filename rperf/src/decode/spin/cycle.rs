//! Whether one way round a loop does any work.
//!
//! It does none if it holds a pause. Without one, it may only read memory at unchanging addresses,
//! try to take a lock there, count its tries, and run inner loops that do no work either.

use crate::decode::dataflow::path::{Executed, Machine, Positions, positions};
use crate::decode::formula::Formula;
use crate::decode::graph::{Graph, Loop, Node};
use crate::decode::instruction::{Flow, Operation};

pub const LONGEST_CYCLE: usize = 64;
/// Enough for counting tries and masking the polled word; and for choosing a delay besides.
const MOST_ARITHMETIC: usize = 6;
const MOST_ARITHMETIC_WITH_BACK_OFF: usize = 16;

/// A way round a loop that does no work.
pub struct Cycle {
    pub nodes: Vec<Node>,
    /// The position of the load or atomic whose result decides whether the loop goes on.
    pub poll: Option<usize>,
    /// Its address, in terms of the registers at the cycle's start.
    pub awaited: Option<Formula>,
    /// The branches that depend on unchanging memory alone.
    pub waiting_branches: Positions,
    pub tries_to_lock: bool,
    pauses: bool,
}

impl Cycle {
    /// If not, it is a delay, which is a spin only as part of one.
    pub fn spins(&self) -> bool {
        self.pauses || self.poll.is_some()
    }
}

/// Each way round `around` from `start` that leaves `inner`. `None` stands for one that works.
pub fn judge_all(
    graph: &Graph,
    start: Node,
    around: &Loop,
    inner: Option<&Loop>,
) -> Vec<Option<Cycle>> {
    let mut cycles = graph.cycles(start, around, LONGEST_CYCLE);
    cycles.retain(|nodes| inner.is_none_or(|inner| nodes.iter().any(|it| !inner.contains(*it))));
    let children = graph.loops_in(around);
    let mut idleness = vec![None; children.len()];
    let judge = |nodes: Vec<Node>| {
        let is_entered = |child: &Loop| nodes.iter().any(|node| child.contains(*node));
        let pauses = || nodes.iter().filter(|node| graph.operation(**node) == Operation::Pause);
        // A pause that can repeat without `start` is part of some other loop.
        let is_own = |pause: &Node| {
            *pause == start || !graph.leads(*pause, *pause, |it| it != start && around.contains(it))
        };
        let has_own_pause = pauses().any(is_own);
        let backs_off = pauses().next().is_some() || children.iter().any(is_entered);
        let cycle = trace(graph, &nodes, has_own_pause, backs_off)?;
        let mut entered = children.iter().zip(&mut idleness).filter(|(it, _)| is_entered(it));
        let only_idles = has_own_pause
            || entered.all(|(child, known)| {
                *known.get_or_insert_with(|| {
                    is_idle(&judge_all(graph, child.headers[0], child, None))
                })
            });
        only_idles.then_some(cycle)
    };
    cycles.into_iter().map(judge).collect()
}

/// Whether a loop with these cycles spins or delays. One that polls may also leave for some work.
pub fn is_idle(cycles: &[Option<Cycle>]) -> bool {
    let is_delay = !cycles.is_empty() && cycles.iter().all(Option::is_some);
    is_delay || cycles.iter().flatten().any(Cycle::spins)
}

fn trace(graph: &Graph, nodes: &[Node], pauses: bool, backs_off: bool) -> Option<Cycle> {
    if !pauses && !is_light(graph, nodes, backs_off) {
        return None;
    }
    let mut machine = Machine::new(graph.architecture);
    let [earlier, round] = machine.repeat(graph, nodes)?;
    let all = || 0..round.len();
    let stays = |at: usize| earlier[at].place() == round[at].place();
    let loads = all().filter(|at| round[*at].is_fresh_load && stays(*at));
    let loads = loads.fold(0, |all: Positions, at| all | 1 << at);
    let waits = |at: &usize| {
        let input = round[*at].input;
        is_branch(&round[*at])
            && input.sources & loads != 0
            && input.value == earlier[*at].input.value
    };
    let polls = loads & all().filter(waits).fold(0, |polls, at| polls | round[at].input.sources);
    let is_retry = retries_a_store(graph, nodes, &round);
    let is_idle = pauses || all().all(stays) && only_waits(&round, backs_off, is_retry);
    if !is_idle {
        return None;
    }
    // Unoptimised code keeps the value to compare with on the stack.
    let poll = (all().filter(|at| polls >> at & 1 == 1 && !is_retry))
        .min_by_key(|at| (round[*at].is_on_stack, !round[*at].instruction.operation.is_atomic()));
    let awaited = poll.and_then(|at| round[at].place());
    let is_attempt = |it: &Executed| it.instruction.operation.is_atomic() && it.place() == awaited;
    Some(Cycle {
        nodes: nodes.to_vec(),
        poll,
        awaited: poll.and_then(|at| machine.formula_for(&round[at])),
        waiting_branches: all().filter(waits).fold(0, |all, at| all | 1 << at),
        tries_to_lock: !is_retry && round.iter().any(is_attempt),
        pauses,
    })
}

/// What can be told without following values, which rules out most loops.
fn is_light(graph: &Graph, nodes: &[Node], backs_off: bool) -> bool {
    use Operation::{BlockCopy, Call, Untracked};
    let mut operations = nodes.iter().map(|node| graph.operation(*node));
    let most = if backs_off { MOST_ARITHMETIC_WITH_BACK_OFF } else { MOST_ARITHMETIC };
    operations.clone().filter(|operation| operation.is_arithmetic()).count() <= most
        && !operations.any(|operation| matches!(operation, BlockCopy | Call | Untracked))
}

fn is_branch(executed: &Executed) -> bool {
    matches!(executed.instruction.flow, Flow::Branch(_))
}

/// Whether the cycle repeats because a store-exclusive failed. That is one atomic, and no wait.
fn retries_a_store(graph: &Graph, nodes: &[Node], round: &[Executed]) -> bool {
    let stores = positions(round, |it| it.instruction.operation == Operation::StoreExclusive);
    let failed = vec![1; graph.architecture.register_words()];
    round.iter().enumerate().any(|(at, executed)| {
        let is_taken = nodes[(at + 1) % nodes.len()] != nodes[at] + 1;
        is_branch(executed)
            && executed.input.sources & stores != 0
            && executed.instruction.condition.is_some_and(|it| it.holds(&failed) == is_taken)
    })
}

/// Whether a round leaves nothing behind but a count of tries, or the length of the next delay.
fn only_waits(round: &[Executed], backs_off: bool, is_retry: bool) -> bool {
    let shared_loads = positions(round, |it| it.is_fresh_load && !it.is_on_stack);
    let arithmetic = positions(round, |it| it.instruction.operation.is_arithmetic());
    let decisions = round.iter().filter(|it| is_branch(it)).map(|it| it.input);
    let addresses = round.iter().filter_map(|it| it.address);
    let used = decisions.chain(addresses).fold(0, |used, value| used | value.sources);
    round.iter().enumerate().all(|(at, executed)| {
        let own: Positions = 1 << at;
        let polled_there =
            positions(round, |other| other.is_fresh_load && other.place() == executed.place());
        let is_derived = executed.input.sources & shared_loads != 0;
        let is_harmless = match executed.instruction.operation {
            operation if operation.is_atomic() && executed.is_on_stack => true,
            // glibc's x86 spinlock is taken by a decrement, and then waited for by plain loads.
            Operation::FetchAndUpdate => backs_off && polled_there & !own != 0,
            // A lock is taken by storing a fixed value. An update works one out.
            operation if operation.is_atomic() => {
                executed.input.sources & (polled_there & !own | arithmetic) == 0
            }
            _ if executed.writes() && !executed.is_on_stack => false,
            // It works out a new value from one that it read.
            operation if operation.is_arithmetic() && is_derived && own & used == 0 => false,
            Operation::Add | Operation::Compute => backs_off || executed.input.sources & own == 0,
            _ => true,
        };
        is_harmless && (is_retry || shared_loads & own & !used == 0)
    })
}
