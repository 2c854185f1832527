//! An address or another value, in terms of registers.

use super::instruction::{IMAGE, Instruction, Register};

/// `base + index * scale + displacement`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Formula {
    pub base: Option<Register>,
    pub index: Option<Register>,
    pub extension: Extension,
    pub scale: i64,
    pub displacement: i64,
    /// How many of the sum's top bits are no part of the value.
    pub ignored_bits: u8,
}

/// How much of an index register counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extension {
    #[default]
    Whole,
    Unsigned32,
    Signed32,
}

impl Formula {
    pub fn of(base: Register, displacement: i64) -> Self {
        Self { base: Some(base), displacement, ..Self::default() }
    }

    pub fn constant(displacement: i64) -> Self {
        Self { displacement, ..Self::default() }
    }

    pub fn scaled(index: Register, scale: i64) -> Self {
        Self::default().plus(index, scale)
    }

    /// Sets the index.
    pub fn plus(self, index: Register, scale: i64) -> Self {
        Self { index: Some(index), scale, ..self }
    }

    /// As an instruction on the low half of a register leaves it, unless `is_whole`.
    pub fn cut_unless(self, is_whole: bool) -> Self {
        Self { ignored_bits: if is_whole { 0 } else { 32 }, ..self }
    }

    /// Each register with its factor.
    pub fn terms(self) -> impl Iterator<Item = (Register, i64)> {
        let index = self.index.map(|index| (index, self.scale));
        self.base.map(|base| (base, 1)).into_iter().chain(index)
    }

    /// In a thread with these registers, whose code was decoded where it runs.
    pub fn value(&self, registers: &[u64]) -> u64 {
        let word = |it: Register| if it == IMAGE { 0 } else { registers[usize::from(it)] };
        let index = self.index.map_or(0, |index| match self.extension {
            Extension::Whole => word(index),
            Extension::Unsigned32 => u64::from(word(index) as u32),
            Extension::Signed32 => i64::from(word(index) as i32) as u64,
        });
        let sum = self.base.map_or(0, word).wrapping_add(index.wrapping_mul(self.scale as u64));
        sum.wrapping_add_signed(self.displacement) & u64::MAX >> self.ignored_bits
    }

    /// Whether it has the same value on both sides of `instruction`.
    pub fn survives(&self, instruction: &Instruction) -> bool {
        self.terms().all(|(register, _)| instruction.changes() >> register & 1 == 0)
    }

    /// The formula that has, before `instruction`, the value that this one has after it.
    pub fn before(self, instruction: &Instruction) -> Option<Self> {
        if self.survives(instruction) {
            return Some(self);
        }
        let (register, value) = instruction.sets()?;
        let only_the_base_changes =
            self.base == Some(register) && Self { base: None, ..self }.survives(instruction);
        let displacement = self.displacement.wrapping_add(value.displacement);
        only_the_base_changes.then_some(Self { base: value.base, displacement, ..self })
    }
}
