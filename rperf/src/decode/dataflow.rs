//! Runs a path of instructions on unknown values, to learn which values are equal, which stay the
//! same from one round of a loop to the next, and which instructions each came from.
//!
//! Memory is taken not to change, except for the stack slots that the path itself writes. That is
//! how a spinning thread sees it, and it lets unoptimised code be followed too.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::Architecture;
use super::effect::{Effect, Operation, registers_in};
use super::graph::{Graph, Node};
use super::instruction::Formula;

/// A bit for each position on a path.
pub type Positions = u128;
pub const LONGEST_PATH: usize = Positions::BITS as usize;
const REGISTERS: usize = 34;

/// An unknown, named by a hash of how it was made, plus a constant. The unknown 0 is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Term {
    unknown: u64,
    constant: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Value {
    pub term: Term,
    /// The instructions that it was computed by. A load's address does not count.
    pub sources: Positions,
}

/// One run of one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Executed {
    pub effect: Effect,
    /// All of its inputs as one.
    pub input: Value,
    pub address: Option<Value>,
    pub is_on_stack: bool,
    /// Whether it read memory that the path has not written.
    pub is_fresh_load: bool,
}

#[derive(Clone)]
pub struct Machine {
    architecture: Architecture,
    registers: [Value; REGISTERS],
    stack_slots: Vec<(Term, Value)>,
    steps: u64,
}

impl Term {
    fn of(recipe: impl Hash) -> Self {
        Self { unknown: FxBuildHasher.hash_one(recipe) | 1, constant: 0 }
    }
}

impl Executed {
    pub fn writes(&self) -> bool {
        self.effect.instruction.operand.is_some_and(|operand| operand.writes)
    }

    pub fn address_term(&self) -> Option<Term> {
        self.address.map(|address| address.term)
    }
}

impl Machine {
    pub fn new(architecture: Architecture) -> Self {
        let unknown = |register| Value { term: Term::of(("register", register)), sources: 0 };
        let registers = std::array::from_fn(unknown);
        Self { architecture, registers, stack_slots: Vec::new(), steps: 0 }
    }

    /// `None` if an instruction cannot be decoded. The path has at most [`LONGEST_PATH`] nodes.
    pub fn run(&mut self, graph: &Graph, path: &[Node]) -> Option<Vec<Executed>> {
        let steps = path.iter().enumerate();
        steps.map(|(position, node)| Some(self.step(graph.effect(*node)?, 1 << position))).collect()
    }

    /// Two successive rounds of a cycle, after one that fills the registers.
    pub fn repeat(&mut self, graph: &Graph, cycle: &[Node]) -> Option<[Vec<Executed>; 2]> {
        self.run(graph, cycle)?;
        Some([self.run(graph, cycle)?, self.run(graph, cycle)?])
    }

    /// The result's sources include `position`.
    pub fn step(&mut self, effect: &Effect, position: Positions) -> Executed {
        let operand = effect.instruction.operand;
        let address = operand.map(|operand| self.evaluate(operand.address));
        let is_on_stack = address.is_some_and(|address| self.is_on_stack(address.term));
        let mut inputs: Vec<_> = registers_in(effect.inputs).map(|it| self.register(it)).collect();
        let mut is_fresh_load = false;
        if let Some(address) = address.filter(|_| operand.is_some_and(|it| it.reads)) {
            let stored = self.stack_slots.iter().rfind(|(slot, _)| *slot == address.term);
            let fresh = Value { term: Term::of(("load", address.term)), sources: 0 };
            is_fresh_load = stored.is_none();
            inputs.push(stored.map_or(fresh, |(_, value)| *value));
        }
        let terms: Vec<_> = inputs.iter().map(|input| input.term).collect();
        let input = Value {
            term: Term::of((effect.instruction.address, &terms)),
            sources: inputs.iter().fold(0, |all, input| all | input.sources),
        };

        self.steps += 1;
        let (term, sources) = match (effect.operation, &terms[..]) {
            (Operation::Call | Operation::Clock, _) => (Term::of(("step", self.steps)), 0),
            (Operation::Copy, [only]) => (*only, input.sources),
            (Operation::StoreExclusive, _) => (Term::default(), 0),
            // An atomic's result is what it found in memory.
            (operation, [.., found]) if operation.is_atomic() => (*found, 0),
            _ => (input.term, input.sources),
        };
        let result = Value { term, sources: sources | position };
        let executed = Executed { effect: *effect, input, address, is_on_stack, is_fresh_load };
        if let Some(slot) = address.filter(|_| is_on_stack && executed.writes()) {
            self.stack_slots.push((slot.term, result));
        }
        self.assign(effect, result, position);
        executed
    }

    fn assign(&mut self, effect: &Effect, result: Value, position: Positions) {
        let exact = effect.instruction.sets.map(|(it, formula)| (it, self.evaluate(formula).term));
        let outputs = match effect.operation {
            Operation::Call => self.architecture.call_clobbers(),
            _ => effect.outputs,
        };
        for register in registers_in(outputs) {
            let term = match exact {
                Some((target, term)) if target == register => term,
                // Each result of an instruction with several is another unknown.
                _ if outputs.is_power_of_two() => result.term,
                _ => Term::of((result.term, register)),
            };
            self.registers[usize::from(register)] = Value { term, ..result };
        }
        if let Some(base) = effect.advances {
            let Value { term, sources } = self.register(base);
            let moved = Value { term: Term::of(("next", term)), sources: sources | position };
            self.registers[usize::from(base)] = moved;
        }
    }

    fn register(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    fn evaluate(&self, formula: Formula) -> Value {
        let mut value = formula.base.map_or(Value::default(), |base| self.register(base));
        if let Some(index) = formula.index.map(|(index, _)| self.register(index)) {
            value.term.unknown = Term::of((value.term.unknown, index.term, formula.shift)).unknown;
            value.sources |= index.sources;
        }
        value.term.constant = value.term.constant.wrapping_add(formula.displacement);
        value
    }

    /// Optimised x86 code keeps any pointer in the frame register, but locals lie below a frame's.
    fn is_on_stack(&self, address: Term) -> bool {
        let frame = self.register(self.architecture.frame_register()).term;
        let is_local = self.architecture == Architecture::Arm64
            || (address.constant.wrapping_sub(frame.constant) as i64) < 0;
        address.unknown == self.register(self.architecture.stack_register()).term.unknown
            || address.unknown != 0 && address.unknown == frame.unknown && is_local
    }

    /// The address that `executed` used, in terms of the registers as they are now.
    pub fn formula_for(&self, executed: &Executed) -> Option<Formula> {
        let (own, address) =
            (executed.effect.instruction.operand?.address, executed.address_term()?);
        let from = |base, constant: u64| Formula {
            base,
            displacement: address.constant.wrapping_sub(constant),
            ignored_bits: own.ignored_bits,
            ..Formula::default()
        };
        if address.unknown == 0 {
            return Some(from(None, 0));
        }
        if self.evaluate(own).term == address {
            return Some(own);
        }
        let mut terms = (0..).zip(self.registers.map(|value| value.term));
        let (base, term) = terms.find(|(_, term)| term.unknown == address.unknown)?;
        Some(from(Some(base), term.constant))
    }
}

/// The positions of the instructions that `is_wanted` picks.
pub fn positions(path: &[Executed], is_wanted: impl Fn(&Executed) -> bool) -> Positions {
    let wanted = path.iter().enumerate().filter(|(_, executed)| is_wanted(executed));
    wanted.fold(0, |all, (position, _)| all | 1 << position)
}
