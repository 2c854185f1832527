//! Follows one path of instructions, to learn which values stay the same from one round of a loop to
//! the next, and which instructions each came from.
//!
//! Memory is taken not to change, except for the stack slots that the path itself writes. That is
//! how a spinning thread sees it, and it lets unoptimised code be followed too.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::{Definition, Registers, Surroundings, Symbol, Value};
use crate::decode::Architecture;
use crate::decode::formula::Formula;
use crate::decode::graph::{Graph, Node};
use crate::decode::instruction::{
    IMAGE, Instruction, Operation, REGISTERS, Register, SCRATCH, registers_in,
};

/// A bit for each position on a path.
pub type Positions = u128;
pub const LONGEST_PATH: usize = Positions::BITS as usize;

#[derive(Clone, Copy, Debug)]
pub struct Traced {
    pub value: Value,
    /// The instructions that it was computed by. A load's address does not count.
    pub sources: Positions,
}

/// One run of one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Executed<'a> {
    pub instruction: &'a Instruction,
    /// All of its inputs as one.
    pub input: Traced,
    pub address: Option<Traced>,
    pub is_on_stack: bool,
    /// Whether it read memory that the path has not written.
    pub is_fresh_load: bool,
}

#[derive(Clone)]
pub struct Machine {
    architecture: Architecture,
    registers: Registers,
    sources: [Positions; REGISTERS],
    stack: Stack,
    steps: u64,
}

/// The slots that the path has written, by address, oldest first.
#[derive(Clone, Default)]
struct Stack(Vec<(Value, Traced)>);

/// One instruction's turn. Results that were made in the same way are equal.
struct Step<'a> {
    stack: &'a mut Stack,
    is_on_stack: bool,
    result: Traced,
    has_one_output: bool,
}

fn made_by(recipe: impl Hash) -> Value {
    Value::of(Symbol::Made(FxBuildHasher.hash_one(recipe)))
}

impl Executed<'_> {
    pub fn writes(&self) -> bool {
        self.instruction.operand.is_some_and(|operand| operand.writes)
    }

    pub fn place(&self) -> Option<Value> {
        self.address.map(|address| address.value)
    }
}

impl Machine {
    pub fn new(architecture: Architecture) -> Self {
        let mut registers = Registers::unknown();
        registers.set(IMAGE, Value::of(Symbol::Zero));
        Self { architecture, registers, sources: [0; _], stack: Stack::default(), steps: 0 }
    }

    /// `None` if an instruction cannot be decoded. The path has at most [`LONGEST_PATH`] nodes.
    pub fn run<'a>(&mut self, graph: &'a Graph, path: &[Node]) -> Option<Vec<Executed<'a>>> {
        let steps = path.iter().enumerate();
        steps.map(|(at, node)| Some(self.step(graph.instruction(*node)?, 1 << at))).collect()
    }

    /// Two successive rounds of a cycle, after one that fills the registers.
    pub fn repeat<'a>(
        &mut self,
        graph: &'a Graph,
        cycle: &[Node],
    ) -> Option<[Vec<Executed<'a>>; 2]> {
        self.run(graph, cycle)?;
        Some([self.run(graph, cycle)?, self.run(graph, cycle)?])
    }

    /// The result's sources include `position`.
    pub fn step<'a>(&mut self, instruction: &'a Instruction, position: Positions) -> Executed<'a> {
        let operand = instruction.operand;
        let address = operand.map(|operand| self.evaluate(operand.address));
        let is_on_stack = address.is_some_and(|address| self.is_on_stack(address.value));
        let mut inputs =
            Vec::from_iter(registers_in(instruction.inputs).map(|it| self.register(it)));
        let read = address.filter(|_| operand.is_some_and(|it| it.reads));
        inputs.extend(read.map(|address| self.stack.read(address.value)));
        let is_fresh_load = read.is_some_and(|address| self.stack.stored(address.value).is_none());
        let values = Vec::from_iter(inputs.iter().map(|input| input.value));
        let input = Traced {
            value: made_by((instruction.address, &values)),
            sources: inputs.iter().fold(0, |all, input| all | input.sources),
        };

        self.steps += 1;
        let (value, sources) = match (instruction.operation, &values[..]) {
            (Operation::Call | Operation::Clock, _) => (made_by(("step", self.steps)), 0),
            (Operation::Copy, [only]) => (*only, input.sources),
            (Operation::StoreExclusive, _) => (Value::of(Symbol::Zero), 0),
            // An atomic's result is what it found in memory.
            (operation, [.., found]) if operation.is_atomic() => (*found, 0),
            _ => (input.value, input.sources),
        };
        let result = Traced { value, sources: sources | position };
        let (stack, has_one_output) = (&mut self.stack, instruction.outputs.is_power_of_two());
        self.registers
            .execute(instruction, &mut Step { stack, is_on_stack, result, has_one_output });
        registers_in(instruction.outputs)
            .for_each(|it| self.sources[usize::from(it)] = result.sources);
        instruction.advances.into_iter().for_each(|it| self.sources[usize::from(it)] |= position);
        Executed { instruction, input, address, is_on_stack, is_fresh_load }
    }

    fn register(&self, register: Register) -> Traced {
        Traced { value: self.registers.get(register), sources: self.sources[usize::from(register)] }
    }

    fn evaluate(&self, formula: Formula) -> Traced {
        let sources = formula.terms().fold(0, |all, (it, _)| all | self.register(it).sources);
        Traced { value: self.registers.evaluate(formula, made_by), sources }
    }

    /// Optimised x86 code keeps any pointer in the frame register, but locals lie below a frame's.
    fn is_on_stack(&self, address: Value) -> bool {
        let convention = self.architecture.convention();
        let frame = self.registers.get(convention.frame_pointer);
        let is_local = self.architecture == Architecture::Arm64
            || address.offset.wrapping_sub(frame.offset) < 0;
        address.symbol == self.registers.get(convention.stack_pointer).symbol
            || address.symbol != Symbol::Zero && address.symbol == frame.symbol && is_local
    }

    /// The address that `executed` used, in terms of the registers as they are now.
    pub fn formula_for(&self, executed: &Executed) -> Option<Formula> {
        let (own, address) = (executed.instruction.operand?.address, executed.place()?);
        let from = |base, offset: i64| Formula {
            base,
            ignored_bits: own.ignored_bits,
            ..Formula::constant(address.offset.wrapping_sub(offset))
        };
        if address.symbol == Symbol::Zero {
            return Some(from(None, 0));
        }
        if self.evaluate(own).value == address {
            return Some(own);
        }
        let mut values = (0..SCRATCH).zip(self.registers.0);
        let (base, value) = values.find(|(_, value)| value.symbol == address.symbol)?;
        Some(from(Some(base), value.offset))
    }
}

impl Stack {
    fn stored(&self, address: Value) -> Option<Traced> {
        self.0.iter().rfind(|(slot, _)| *slot == address).map(|(_, stored)| *stored)
    }

    fn read(&self, address: Value) -> Traced {
        self.stored(address).unwrap_or(Traced { value: made_by(("load", address)), sources: 0 })
    }
}

impl Surroundings for Step<'_> {
    fn new_value(&mut self, to: Option<Register>, definition: Option<Definition>) -> Value {
        match definition {
            Some(sum @ Definition::Sum(_)) => made_by(sum),
            _ if self.has_one_output => self.result.value,
            _ => made_by((self.result.value, to)),
        }
    }

    fn load(&mut self, _: Register, from: Value) -> Value {
        self.stack.read(from).value
    }

    fn store(&mut self, to: Value, _: u8, word: Option<Value>) {
        if self.is_on_stack {
            self.stack
                .0
                .push((to, Traced { value: word.unwrap_or(self.result.value), ..self.result }));
        }
    }
}

/// The positions of the instructions that `is_wanted` picks.
pub fn positions(path: &[Executed], is_wanted: impl Fn(&Executed) -> bool) -> Positions {
    let wanted = path.iter().enumerate().filter(|(_, executed)| is_wanted(executed));
    wanted.fold(0, |all, (position, _)| all | 1 << position)
}
