//! When a branch is taken, in terms of registers.

use super::instruction::{Instruction, Operation};

/// Whether `(left ^ right ^ constant) & mask` is zero, where the first two are registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub left: u8,
    pub right: Option<u8>,
    pub constant: u64,
    pub mask: u64,
    pub is_negated: bool,
}

impl Condition {
    /// That the bits of `mask` are all clear in a register.
    pub fn clear(register: u8, mask: u64) -> Self {
        Self { left: register, right: None, constant: 0, mask, is_negated: false }
    }

    pub fn negated_if(self, negates: bool) -> Self {
        Self { is_negated: self.is_negated != negates, ..self }
    }

    pub fn holds(&self, registers: &[u64]) -> bool {
        let word = |register: u8| registers[usize::from(register)];
        let difference = word(self.left) ^ self.right.map_or(0, word) ^ self.constant;
        (difference & self.mask == 0) != self.is_negated
    }

    /// The condition that holds before `instruction` exactly when this one holds after it.
    pub fn before(self, instruction: &Instruction) -> Option<Self> {
        let is_changed = |register: u8| instruction.outputs >> register & 1 == 1;
        if !is_changed(self.left) && !self.right.is_some_and(is_changed) {
            return Some(self);
        }
        let is_move = instruction.operation == Operation::Copy
            && instruction.operand.is_none()
            && instruction.inputs.is_power_of_two();
        if is_move {
            let source = |register| match is_changed(register) {
                true => instruction.inputs.trailing_zeros() as u8,
                false => register,
            };
            return Some(Self { left: source(self.left), right: self.right.map(source), ..self });
        }
        // A comparison changes only the flags, and a branch's condition on them is "not zero".
        let zero = instruction.condition.filter(|_| instruction.operation == Operation::Compare)?;
        Some(zero.negated_if(!self.is_negated))
    }
}
