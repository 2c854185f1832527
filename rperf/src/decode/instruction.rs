//! What matters about an instruction, on any architecture. A register is the index of its word
//! among those that the kernel saves.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    pub operand: Option<Operand>,
    /// A bit for each register that it may change.
    pub clobbers: u64,
    /// A register that it sets to a constant, or to another register plus a constant.
    pub sets: Option<(u8, Formula)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump(u64),
    /// Goes there or on to the next.
    Branch(u64),
    /// Leaves, and comes back to the next. A system call is one too.
    Call,
    /// A return, a trap or an indirect jump.
    Elsewhere,
}

/// The memory that an instruction uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub address: Formula,
    pub size: u8,
    pub reads: bool,
    pub writes: bool,
}

/// `base + (index << shift) + displacement`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Formula {
    pub base: Option<u8>,
    pub index: Option<(u8, Extension)>,
    pub shift: u8,
    pub displacement: u64,
    /// How many of the sum's top bits are no part of the address.
    pub ignored_bits: u8,
}

/// How much of an index register counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    Whole,
    Unsigned32,
    Signed32,
}

impl Formula {
    pub fn value(&self, registers: &[u64]) -> u64 {
        let word = |register: u8| registers[usize::from(register)];
        let index = self.index.map_or(0, |(register, extension)| match extension {
            Extension::Whole => word(register),
            Extension::Unsigned32 => u64::from(word(register) as u32),
            Extension::Signed32 => i64::from(word(register) as i32) as u64,
        });
        let sum = self.base.map_or(0, word).wrapping_add(index << self.shift);
        sum.wrapping_add(self.displacement) & u64::MAX >> self.ignored_bits
    }

    /// Whether it has the same value on both sides of `instruction`.
    pub fn survives(&self, instruction: &Instruction) -> bool {
        let mut used = self.base.into_iter().chain(self.index.map(|(register, _)| register));
        used.all(|register| instruction.clobbers >> register & 1 == 0)
    }

    /// The formula that has, before `instruction`, the value that this one has after it.
    pub fn before(self, instruction: &Instruction) -> Option<Self> {
        if self.survives(instruction) {
            return Some(self);
        }
        let (register, value) = instruction.sets?;
        let only_the_base_changes =
            self.base == Some(register) && Self { base: None, ..self }.survives(instruction);
        let displacement = self.displacement.wrapping_add(value.displacement);
        only_the_base_changes.then_some(Self { base: value.base, displacement, ..self })
    }
}
