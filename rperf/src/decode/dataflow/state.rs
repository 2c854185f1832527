//! What the registers and stack slots hold before one instruction of a function.

use std::collections::BTreeMap;

use super::{Definition, Registers, Surroundings, Symbol, Value};
use crate::decode::architecture::Convention;
use crate::decode::instruction::{Flow, IMAGE, Instruction, REGISTERS, Register};

/// Stands for a register in the symbol of the address that an instruction reads or writes.
const ADDRESS: Register = Register::MAX;
const MOST_SLOTS: usize = 128;
/// A callee that is given an address on the stack is taken to write this many bytes there.
const WRITTEN_BY_CALLEE: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Register(Register),
    /// By its offset from [`Symbol::Frame`].
    Slot(i64),
}

#[derive(Clone)]
pub struct State {
    registers: Registers,
    slots: Slots,
}

/// The words on the stack, by their offset from [`Symbol::Frame`].
#[derive(Clone, Default)]
struct Slots(BTreeMap<i64, Value>);

/// One instruction's turn. Each of its results is a new symbol, since memory may have changed.
struct Step<'a> {
    index: u32,
    address: u64,
    slots: &'a mut Slots,
    define: &'a mut dyn FnMut(Symbol, Definition),
}

impl Value {
    fn slot(self) -> Option<i64> {
        (self.symbol == Symbol::Frame).then_some(self.offset)
    }
}

impl State {
    pub(super) fn at_entry(convention: &Convention) -> Self {
        let mut registers = Registers::unknown();
        registers.set(convention.stack_pointer, Value::of(Symbol::Frame));
        registers.set(IMAGE, Value::of(Symbol::Image));
        Self { registers, slots: Slots::default() }
    }

    pub fn register(&self, register: Register) -> Value {
        self.registers.get(register)
    }

    /// The words on the stack in the `size` bytes from `address`, each with its offset from there.
    pub fn words_at(&self, address: Value, size: i64) -> impl Iterator<Item = (u64, Value)> {
        address.slot().into_iter().flat_map(move |start| {
            let slots = self.slots.0.range(start..start.saturating_add(size.max(0)));
            slots.map(move |(slot, value)| (slot.abs_diff(start), *value))
        })
    }

    pub(super) fn get(&self, location: Location) -> Option<Value> {
        match location {
            Location::Register(register) => Some(self.register(register)),
            Location::Slot(slot) => self.slots.0.get(&slot).copied(),
        }
    }

    pub(super) fn set(&mut self, location: Location, value: Value) {
        match location {
            Location::Register(register) => self.registers.set(register, value),
            Location::Slot(slot) => self.slots.set(slot, value),
        }
    }

    /// The locations that hold something else in `other`.
    pub(super) fn differences(&self, other: &Self) -> impl Iterator<Item = Location> {
        let registers = (0..REGISTERS).filter(|at| self.registers.0[*at] != other.registers.0[*at]);
        let slots =
            self.slots.0.iter().filter(|(slot, value)| other.slots.0.get(slot) != Some(value));
        let registers = registers.map(|register| Location::Register(register as u8));
        registers.chain(slots.map(|(slot, _)| Location::Slot(*slot)))
    }

    /// The address that the instruction with this index reads or writes.
    pub(super) fn accessed(
        &self,
        (index, instruction): (usize, &Instruction),
        define: &mut dyn FnMut(Symbol, Definition),
    ) -> Option<Value> {
        let symbol = Symbol::Result(index as u32, ADDRESS);
        Some(self.registers.evaluate(instruction.operand?.address, |sum| {
            define(symbol, sum);
            Value::of(symbol)
        }))
    }

    pub(super) fn execute(
        &mut self,
        convention: &Convention,
        (index, instruction): (usize, &Instruction),
        define: &mut dyn FnMut(Symbol, Definition),
    ) {
        self.accessed((index, instruction), define);
        if let Flow::Call(target) = instruction.flow {
            define(Symbol::Result(index as u32, convention.result), Definition::Call(target));
            for argument in convention.arguments {
                let given = self.register(*argument).slot();
                given.into_iter().for_each(|slot| self.slots.forget(slot, WRITTEN_BY_CALLEE));
            }
            // A null pointer may be a result's place, whose address was given away earlier.
            self.slots.0.retain(|_, value| value.constant().is_none());
        }
        let (index, address, slots) = (index as u32, instruction.address, &mut self.slots);
        self.registers.execute(instruction, &mut Step { index, address, slots, define });
    }
}

impl Slots {
    fn set(&mut self, slot: i64, value: Value) {
        if self.0.len() < MOST_SLOTS || self.0.contains_key(&slot) {
            self.0.insert(slot, value);
        }
    }

    fn forget(&mut self, start: i64, size: i64) {
        self.0.retain(|slot, _| !(-7..size).contains(&slot.wrapping_sub(start)));
    }
}

impl Surroundings for Step<'_> {
    fn new_value(&mut self, to: Option<Register>, definition: Option<Definition>) -> Value {
        let symbol = Symbol::Result(self.index, to.unwrap_or(ADDRESS));
        definition.into_iter().for_each(|definition| (self.define)(symbol, definition));
        Value::of(symbol)
    }

    fn load(&mut self, to: Register, from: Value) -> Value {
        let known = from.slot().and_then(|slot| self.slots.0.get(&slot).copied());
        let definition = Definition::Load { from, at: self.address };
        let value = known.unwrap_or_else(|| self.new_value(Some(to), Some(definition)));
        from.slot().into_iter().for_each(|slot| self.slots.set(slot, value));
        value
    }

    fn store(&mut self, to: Value, size: u8, word: Option<Value>) {
        let Some(slot) = to.slot() else { return };
        self.slots.forget(slot, size.into());
        word.into_iter().for_each(|word| self.slots.set(slot, word));
    }
}
