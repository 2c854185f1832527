//! What the registers and stack slots hold before one instruction, in terms of symbols.

use std::collections::BTreeMap;

use crate::process::machine::{
    Effect, Flow, IMAGE, Instruction, Machine, REGISTERS, Register, Sum, Target,
};

const MOST_SLOTS: usize = 128;
/// A callee that is given an address on the stack is taken to write this many bytes there.
const WRITTEN_BY_CALLEE: i64 = 32;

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Register(Register),
    /// By its offset from [`Symbol::Frame`].
    Slot(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub symbol: Symbol,
    pub offset: i64,
}

/// Where a symbol's number came from.
#[derive(Clone, Debug)]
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
pub struct State {
    registers: [Value; REGISTERS],
    slots: BTreeMap<i64, Value>,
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

    fn slot(self) -> Option<i64> {
        (self.symbol == Symbol::Frame).then_some(self.offset)
    }
}

impl State {
    pub(super) fn at_entry(machine: &Machine) -> Self {
        let mut registers = std::array::from_fn(|number| Value::of(Symbol::Entry(number as u8)));
        registers[usize::from(machine.stack_pointer)] = Value::of(Symbol::Frame);
        registers[usize::from(IMAGE)] = Value::of(Symbol::Image);
        Self { registers, slots: BTreeMap::new() }
    }

    pub fn register(&self, register: Register) -> Value {
        self.registers[usize::from(register)]
    }

    /// The words on the stack in the `size` bytes from `address`, each with its offset from there.
    pub fn words_at(&self, address: Value, size: i64) -> impl Iterator<Item = (u64, Value)> {
        address.slot().into_iter().flat_map(move |start| {
            let slots = self.slots.range(start..start.saturating_add(size.max(0)));
            slots.map(move |(slot, value)| (slot.abs_diff(start), *value))
        })
    }

    pub(super) fn get(&self, location: Location) -> Option<Value> {
        match location {
            Location::Register(register) => Some(self.register(register)),
            Location::Slot(slot) => self.slots.get(&slot).copied(),
        }
    }

    pub(super) fn set(&mut self, location: Location, value: Value) {
        match location {
            Location::Register(register) => self.registers[usize::from(register)] = value,
            Location::Slot(slot) if self.slots.len() < MOST_SLOTS => {
                _ = self.slots.insert(slot, value)
            }
            Location::Slot(slot) => _ = self.slots.entry(slot).and_modify(|old| *old = value),
        }
    }

    /// The locations that hold something else in `other`.
    pub(super) fn differences(&self, other: &Self) -> impl Iterator<Item = Location> {
        let registers = (0..REGISTERS).filter(|at| self.registers[*at] != other.registers[*at]);
        let slots = self.slots.iter().filter(|(slot, value)| other.slots.get(slot) != Some(value));
        let registers = registers.map(|register| Location::Register(register as u8));
        registers.chain(slots.map(|(slot, _)| Location::Slot(*slot)))
    }

    /// `new` stands for the result, without its constant, if no other symbol does.
    pub(super) fn evaluate(
        &self,
        sum: Sum,
        new: Symbol,
        define: &mut dyn FnMut(Symbol, Definition),
    ) -> Value {
        let (mut offset, mut terms) = (sum.constant, Vec::<(Symbol, i64)>::new());
        for (register, factor) in sum.terms.into_iter().flatten() {
            let value = self.register(register);
            offset = offset.wrapping_add(value.offset.wrapping_mul(factor));
            match terms.last_mut().filter(|(symbol, _)| *symbol == value.symbol) {
                Some((_, earlier)) => *earlier = earlier.wrapping_add(factor),
                None => terms.push((value.symbol, factor)),
            }
        }
        terms.retain(|(symbol, factor)| *symbol != Symbol::Zero && *factor != 0);
        let symbol = match terms[..] {
            [] => Symbol::Zero,
            [(symbol, 1)] => symbol,
            _ => {
                define(new, Definition::Sum(terms));
                new
            }
        };
        Value { symbol, offset }
    }

    pub(super) fn execute(
        &mut self,
        machine: &Machine,
        (index, instruction): (usize, &Instruction),
        define: &mut dyn FnMut(Symbol, Definition),
    ) {
        let result = |register| Symbol::Result(index as u32, register);
        let address = access_symbol(index);
        if let Some(access) = instruction.access {
            self.evaluate(access, address, define);
        }
        for effect in &instruction.effects {
            let (register, value) = match *effect {
                Effect::Set(to, sum) => (to, self.evaluate(sum, result(to), define)),
                Effect::Load(to, from) => {
                    let from = self.evaluate(from, address, define);
                    let slot = from.slot().map(Location::Slot);
                    let value = slot.and_then(|slot| self.get(slot)).unwrap_or_else(|| {
                        define(result(to), Definition::Load { from, at: instruction.address });
                        Value::of(result(to))
                    });
                    slot.into_iter().for_each(|slot| self.set(slot, value));
                    (to, value)
                }
                Effect::Store { to, size, word } => {
                    let Some(slot) = self.evaluate(to, address, define).slot() else { continue };
                    self.forget(slot, size.into());
                    word.into_iter()
                        .for_each(|word| self.set(Location::Slot(slot), self.register(word)));
                    continue;
                }
                Effect::Multiply(to, [a, b]) => {
                    let by = |a, b| Some(Sum::scaled(a, self.register(b).constant()?));
                    let product = by(a, b).or(by(b, a));
                    let product = product.map(|product| self.evaluate(product, result(to), define));
                    (to, product.unwrap_or(Value::of(result(to))))
                }
                Effect::SetToMultiple(to, factor) => {
                    if factor > 1 {
                        define(result(to), Definition::Multiple(factor));
                    }
                    (to, Value::of(result(to)))
                }
            };
            self.registers[usize::from(register)] = value;
        }
        let clobbered = match instruction.flow {
            Flow::Call(target) => {
                define(result(machine.result), Definition::Call(target));
                for argument in machine.arguments {
                    let given = self.register(*argument).slot();
                    given.into_iter().for_each(|slot| self.forget(slot, WRITTEN_BY_CALLEE));
                }
                // A null pointer may be a result's place, whose address was given away earlier.
                self.slots.retain(|_, value| value.constant().is_none());
                machine.caller_saved
            }
            Flow::SystemCall => std::slice::from_ref(&machine.result),
            _ => &[],
        };
        for register in clobbered {
            self.registers[usize::from(*register)] = Value::of(result(*register));
        }
    }

    fn forget(&mut self, start: i64, size: i64) {
        self.slots.retain(|slot, _| !(-7..size).contains(&slot.wrapping_sub(start)));
    }
}

/// For the address that the instruction with this index reads or writes.
pub(super) fn access_symbol(index: usize) -> Symbol {
    Symbol::Result(index as u32, Register::MAX)
}
