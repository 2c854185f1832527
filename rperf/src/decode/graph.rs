//! The control-flow graph of the code around an instruction, and its loops.

use std::cell::OnceCell;

use super::instruction::{Flow, Instruction, Operation};
use super::{Architecture, Code};

/// Bounds on one search for paths, since their number doubles with each branch.
const MOST_PATHS: usize = 16;
const MOST_SEARCH_STEPS: usize = 2048;

/// An instruction's index, in order of address.
pub type Node = usize;

pub struct Graph<'a> {
    pub architecture: Architecture,
    code: Code<'a>,
    outline: Vec<(u64, Flow)>,
    successors: Vec<Vec<Node>>,
    predecessors: Vec<Vec<Node>>,
    instructions: Vec<OnceCell<Option<Instruction>>>,
}

/// Instructions that can all reach each other. Loops that start at one instruction count as one.
#[derive(Clone)]
pub struct Loop {
    /// For each node, whether it is in the loop.
    body: Vec<bool>,
    /// Where the loop is entered. There is at least one.
    pub headers: Vec<Node>,
}

impl Loop {
    pub fn contains(&self, node: Node) -> bool {
        self.body[node]
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        (0..self.body.len()).filter(|node| self.body[*node])
    }
}

impl<'a> Graph<'a> {
    /// The graph, and the node of `ip`.
    pub fn around(ip: u64, code: Code<'a>, architecture: Architecture) -> Option<(Self, Node)> {
        let (outline, here) = architecture.outline_around(ip, code)?;
        let count = outline.len();
        let at = |address: u64| outline.binary_search_by_key(&address, |(start, _)| *start).ok();
        let successors = outline.iter().enumerate().map(|(node, (_, flow))| {
            let next = Some(node + 1).filter(|next| *next < count && flow.goes_on());
            next.into_iter().chain(flow.jump_address().and_then(at)).collect()
        });
        let mut graph = Self {
            architecture,
            code,
            successors: successors.collect(),
            predecessors: vec![Vec::new(); count],
            instructions: vec![OnceCell::new(); count],
            outline,
        };
        for (node, targets) in graph.successors.iter().enumerate() {
            targets.iter().for_each(|target| graph.predecessors[*target].push(node));
        }
        graph.disconnect_padding();
        Some((graph, here))
    }

    /// The no-ops that align a loop are never run, and would look like a way into it.
    fn disconnect_padding(&mut self) {
        for node in 1..self.outline.len() {
            if self.predecessors[node].is_empty() && self.operation(node) == Operation::Padding {
                for next in std::mem::take(&mut self.successors[node]) {
                    self.predecessors[next].retain(|source| *source != node);
                }
            }
        }
    }

    pub fn address(&self, node: Node) -> u64 {
        self.outline[node].0
    }

    pub fn successors(&self, node: Node) -> &[Node] {
        &self.successors[node]
    }

    pub fn instruction(&self, node: Node) -> Option<&Instruction> {
        let decode = || self.architecture.instruction_at(self.address(node), self.code);
        self.instructions[node].get_or_init(decode).as_ref()
    }

    pub fn operation(&self, node: Node) -> Operation {
        self.instruction(node).map_or(Operation::Untracked, |it| it.operation)
    }

    /// The loops around `node`, innermost first.
    pub fn loops_around(&self, node: Node) -> Vec<Loop> {
        let mut nest: Vec<Loop> = Vec::new();
        while let Some(inner) = self.loop_at(node, nest.last()) {
            nest.push(inner);
        }
        nest.reverse();
        nest
    }

    /// The loops that lie directly in `outer`.
    pub fn loops_in(&self, outer: &Loop) -> Vec<Loop> {
        let mut loops: Vec<Loop> = Vec::new();
        // Every loop holds the target of a backward jump.
        let is_target = |node: &Node| self.predecessors[*node].iter().any(|source| source >= node);
        for node in outer.nodes().filter(is_target) {
            if !loops.iter().any(|known| known.contains(node)) {
                loops.extend(self.loop_at(node, Some(outer)));
            }
        }
        loops
    }

    /// The largest loop around `node` that lies strictly in `outer`.
    fn loop_at(&self, node: Node, outer: Option<&Loop>) -> Option<Loop> {
        let is_inside = |node| outer.is_none_or(|it| it.body[node] && !it.headers.contains(&node));
        let after = reach(&self.successors, node, is_inside);
        if !after[node] {
            return None;
        }
        let body = reach(&self.predecessors, node, |node| after[node]);
        let mut members = (0..body.len()).filter(|node| body[*node]);
        let is_entry = |node: &Node| self.predecessors[*node].iter().any(|source| !body[*source]);
        let mut headers: Vec<_> = members.clone().filter(is_entry).collect();
        if headers.is_empty() {
            headers.extend(members.next());
        }
        Some(Loop { body, headers })
    }

    /// Whether `from` leads to `to`, by nodes that `may_pass` allows.
    pub fn leads(&self, from: Node, to: Node, may_pass: impl Fn(Node) -> bool) -> bool {
        reach(&self.successors, from, may_pass)[to]
    }

    /// The shortest ways round `within` from `start`, each of at most `longest` instructions.
    pub fn cycles(&self, start: Node, within: &Loop, longest: usize) -> Vec<Vec<Node>> {
        let closes = |path: &[Node]| self.successors[path[path.len() - 1]].contains(&start);
        paths(&self.successors, start, longest, |node| within.contains(node), closes)
    }

    /// Ways into `target` that end just before `header`, each of at most `longest` instructions.
    pub fn approaches(&self, header: Node, target: &Loop, longest: usize) -> Vec<Vec<Node>> {
        let is_outside = |node| !target.contains(node);
        let is_whole = |path: &[Node]| {
            let mut sources = self.predecessors[path[path.len() - 1]].iter();
            path.len() > longest || !sources.any(|it| is_outside(*it) && !path.contains(it))
        };
        let backwards = paths(&self.predecessors, header, longest + 1, is_outside, is_whole);
        backwards.into_iter().map(|path| path[1..].iter().rev().copied().collect()).collect()
    }
}

/// For each node, whether one or more edges lead to it from `start`.
fn reach(edges: &[Vec<Node>], start: Node, may_pass: impl Fn(Node) -> bool) -> Vec<bool> {
    let (mut seen, mut pending) = (vec![false; edges.len()], vec![start]);
    while let Some(node) = pending.pop() {
        for &next in &edges[node] {
            if may_pass(next) && !std::mem::replace(&mut seen[next], true) {
                pending.push(next);
            }
        }
    }
    seen
}

/// The wanted paths from `start` that repeat no node, shortest first.
fn paths(
    edges: &[Vec<Node>],
    start: Node,
    longest: usize,
    may_pass: impl Fn(Node) -> bool,
    is_wanted: impl Fn(&[Node]) -> bool,
) -> Vec<Vec<Node>> {
    let (mut found, mut queue) = (Vec::new(), std::collections::VecDeque::from([vec![start]]));
    for _ in 0..MOST_SEARCH_STEPS {
        let Some(path) = queue.pop_front().filter(|_| found.len() < MOST_PATHS) else { break };
        for &next in &edges[path[path.len() - 1]] {
            if path.len() < longest && may_pass(next) && !path.contains(&next) {
                queue.push_back([&path[..], &[next]].concat());
            }
        }
        if is_wanted(&path) {
            found.push(path);
        }
    }
    found
}
