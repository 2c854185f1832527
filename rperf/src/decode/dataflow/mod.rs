//! Runs instructions on unknown values, to learn which are equal and where each came from.
//!
//! [`Registers::execute`] does that for one instruction. What memory holds, and which results count
//! as equal, differs between a whole function ([`Values`]) and one path through a loop ([`path`]).

mod blocks;
mod function;
pub(super) mod path;
mod state;

pub use self::function::Values;
pub use self::state::{Location, State};
use super::formula::Formula;
use super::instruction::{Effect, Instruction, REGISTERS, Register, Target, registers_in};

/// A number that is not known, but is the same wherever its symbol appears.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Zero,
    /// The address at which the binary is loaded.
    Image,
    /// The stack pointer at the function's entry.
    Frame,
    /// Any other register at the function's entry.
    Entry(Register),
    /// What the instruction with this index put in a register.
    Result(u32, Register),
    /// What a location holds where different values meet at the start of this block.
    Join(u32, Location),
    /// On a path, a hash of how it was made.
    Made(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub symbol: Symbol,
    pub offset: i64,
}

/// Where a symbol's number came from.
#[derive(Clone, Debug, Hash)]
pub enum Definition {
    /// Of symbols, each times a factor.
    Sum(Vec<(Symbol, i64)>),
    Multiple(u64),
    Load {
        from: Value,
        at: u64,
    },
    Call(Target),
    Join(Vec<Value>),
}

#[derive(Clone)]
struct Registers([Value; REGISTERS]);

/// What an instruction finds beyond the registers.
trait Surroundings {
    /// A value that is not another plus a constant. It is for a register, or else an address.
    fn new_value(&mut self, to: Option<Register>, definition: Option<Definition>) -> Value;
    fn load(&mut self, to: Register, from: Value) -> Value;
    /// `word` is the value, if it is a whole register's.
    fn store(&mut self, to: Value, size: u8, word: Option<Value>);
}

impl Value {
    pub fn of(symbol: Symbol) -> Self {
        Self { symbol, offset: 0 }
    }

    pub fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    pub fn constant(self) -> Option<i64> {
        (self.symbol == Symbol::Zero).then_some(self.offset)
    }
}

impl Registers {
    fn unknown() -> Self {
        Self(std::array::from_fn(|number| Value::of(Symbol::Entry(number as u8))))
    }

    fn get(&self, register: Register) -> Value {
        self.0[usize::from(register)]
    }

    fn set(&mut self, register: Register, value: Value) {
        self.0[usize::from(register)] = value;
    }

    /// `name` gives the value of a sum, without its constant, that no symbol stands for yet.
    fn evaluate(&self, formula: Formula, name: impl FnOnce(Definition) -> Value) -> Value {
        let (mut offset, mut terms) = (formula.displacement, Vec::<(Symbol, i64)>::new());
        for (register, factor) in formula.terms() {
            let value = self.get(register);
            offset = offset.wrapping_add(value.offset.wrapping_mul(factor));
            match terms.last_mut().filter(|(symbol, _)| *symbol == value.symbol) {
                Some((_, earlier)) => *earlier = earlier.wrapping_add(factor),
                None => terms.push((value.symbol, factor)),
            }
        }
        terms.retain(|(symbol, factor)| *symbol != Symbol::Zero && *factor != 0);
        let sum = match terms[..] {
            [] => Value::of(Symbol::Zero),
            [(symbol, 1)] => Value::of(symbol),
            _ => name(Definition::Sum(terms)),
        };
        sum.plus(offset)
    }

    fn execute(&mut self, instruction: &Instruction, around: &mut impl Surroundings) {
        let mut unknown = instruction.outputs;
        for effect in &instruction.effects {
            let mut evaluate =
                |to, formula| self.evaluate(formula, |sum| around.new_value(to, Some(sum)));
            let (register, value) = match *effect {
                Effect::Set(to, formula) => (to, evaluate(Some(to), formula)),
                Effect::Load(to, from) => {
                    let from = evaluate(None, from);
                    (to, around.load(to, from))
                }
                Effect::Store { to, size, word } => {
                    let to = evaluate(None, to);
                    around.store(to, size, word.map(|word| self.get(word)));
                    continue;
                }
                Effect::Multiply(to, [a, b]) => {
                    let by = |a, b| Some(Formula::scaled(a, self.get(b).constant()?));
                    let product = by(a, b).or(by(b, a)).map(|product| evaluate(Some(to), product));
                    (to, product.unwrap_or_else(|| around.new_value(Some(to), None)))
                }
                Effect::SetToMultiple(to, factor) => {
                    let definition = (factor > 1).then_some(Definition::Multiple(factor));
                    (to, around.new_value(Some(to), definition))
                }
            };
            self.set(register, value);
            unknown &= !(1 << register);
        }
        registers_in(unknown).for_each(|to| self.set(to, around.new_value(Some(to), None)));
    }
}
