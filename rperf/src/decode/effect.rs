//! What an instruction computes, and from what, on any architecture. The flags count as the
//! register that the kernel saves them in.

use super::instruction::Instruction;

#[derive(Clone, Copy, Debug)]
pub struct Effect {
    pub instruction: Instruction,
    pub operation: Operation,
    /// A bit for each register whose value it uses, other than to form an address.
    pub inputs: u64,
    /// A bit for each register that gets its result.
    pub outputs: u64,
    /// An address register that it moves on, as arm64's post-indexed loads do.
    pub advances: Option<u8>,
    /// The constant that an [`Operation::Increment`] adds.
    pub increment: Option<i64>,
    /// When it sets the zero flag, or when it is taken if it is a branch.
    pub condition: Option<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Padding or a fence.
    Nothing,
    /// A hint that the thread is spinning.
    Pause,
    /// A move, a load or a store.
    Copy,
    /// Adds a constant.
    Increment,
    /// Adds or subtracts two values.
    Add,
    /// Only sets the flags.
    Compare,
    /// Any other integer arithmetic.
    Compute,
    Jump,
    Call,
    /// Reads a timer, so its result is never the same twice.
    Clock,
    /// An atomic exchange or test-and-set.
    Swap,
    /// Its input is the new value alone.
    CompareAndSwap,
    /// Any other atomic update, such as a fetch-and-add.
    FetchAndUpdate,
    /// The second half of an arm64 atomic. Its result says whether to try again.
    StoreExclusive,
    /// `rep movs`.
    BlockCopy,
    /// Uses vector or floating-point registers, or pushes or pops.
    Untracked,
}

/// Whether `(left ^ right ^ constant) & mask` is zero, where the first two are registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub left: u8,
    pub right: Option<u8>,
    pub constant: u64,
    pub mask: u64,
    pub is_negated: bool,
}

impl Operation {
    pub fn is_atomic(self) -> bool {
        use Operation::{CompareAndSwap, FetchAndUpdate, StoreExclusive, Swap};
        matches!(self, Swap | CompareAndSwap | FetchAndUpdate | StoreExclusive)
    }

    pub fn is_arithmetic(self) -> bool {
        matches!(self, Self::Increment | Self::Add | Self::Compute)
    }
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

    /// The condition that holds before `effect` exactly when this one holds after it.
    pub fn before(self, effect: &Effect) -> Option<Self> {
        let is_changed = |register: u8| effect.outputs >> register & 1 == 1;
        if !is_changed(self.left) && !self.right.is_some_and(is_changed) {
            return Some(self);
        }
        let is_move = effect.operation == Operation::Copy
            && effect.instruction.operand.is_none()
            && effect.inputs.is_power_of_two();
        if is_move {
            let source = |register| match is_changed(register) {
                true => effect.inputs.trailing_zeros() as u8,
                false => register,
            };
            return Some(Self { left: source(self.left), right: self.right.map(source), ..self });
        }
        // A comparison changes only the flags, and a branch's condition on them is "not zero".
        let zero = effect.condition.filter(|_| effect.operation == Operation::Compare)?;
        Some(zero.negated_if(!self.is_negated))
    }
}

/// The registers of a mask, lowest first.
pub fn registers_in(mask: u64) -> impl Iterator<Item = u8> {
    (0..(u64::BITS - mask.leading_zeros()) as u8).filter(move |register| mask >> register & 1 == 1)
}
