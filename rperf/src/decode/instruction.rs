//! What an instruction does, on any architecture.

use super::condition::Condition;
use super::formula::Formula;

/// The index of its word among those that the kernel saves. The flags count as a register.
pub type Register = u8;

/// For what an instruction works out on its way.
pub const SCRATCH: Register = 34;
/// Holds what must be added to the addresses that the code was decoded at, to get those at run time.
pub const IMAGE: Register = 35;
pub const REGISTERS: usize = 36;

/// Aligning the stack pointer moves it by an unknown amount. Counting that as this large one keeps
/// the slots below it apart from those above.
pub const REALIGNMENT: i64 = -(1 << 32);

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    pub operation: Operation,
    pub operand: Option<Operand>,
    /// A bit for each register whose value it uses, other than to form an address.
    pub inputs: u64,
    /// A bit for each register that gets a result, or that a callee may change.
    pub outputs: u64,
    /// An address register that it moves on, as arm64's post-indexed loads do.
    pub advances: Option<Register>,
    /// How it moves pointers and scales indexes, in order. Of its other outputs nothing is known.
    pub effects: Vec<Effect>,
    /// The constant that an [`Operation::Increment`] adds.
    pub increment: Option<i64>,
    /// When it sets the zero flag, or when it is taken if it is a branch.
    pub condition: Option<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// Goes there or on to the next.
    Branch(u64),
    Jump(Target),
    Call(Target),
    SystemCall,
    Return,
    /// A trap, or a call that never returns.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Address(u64),
    /// Wherever the pointer at this address leads.
    Slot(u64),
    Register(Register),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Padding,
    /// A fence, or a hint other than a pause.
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

/// The memory that an instruction uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub address: Formula,
    pub size: u8,
    pub reads: bool,
    pub writes: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Set(Register, Formula),
    /// Of a whole word.
    Load(Register, Formula),
    Store {
        to: Formula,
        size: u8,
        word: Option<Register>,
    },
    Multiply(Register, [Register; 2]),
    /// Of the new value, only a number that divides it is known.
    SetToMultiple(Register, u64),
}

impl Instruction {
    /// A bit for each register that it may change.
    pub fn changes(&self) -> u64 {
        self.outputs | self.advances.map_or(0, |base| 1 << base)
    }

    /// A register that it sets to exactly a constant, or another register plus a constant.
    pub fn sets(&self) -> Option<(Register, Formula)> {
        let [Effect::Set(to, value)] = self.effects[..] else { return None };
        let is_exact = matches!(self.operation, Operation::Copy | Operation::Increment)
            && value.index.is_none()
            && value.ignored_bits == 0;
        is_exact.then_some((to, value))
    }
}

impl Flow {
    /// Where it jumps to, whether or not on a condition.
    pub fn jump(self) -> Option<Target> {
        match self {
            Self::Branch(address) => Some(Target::Address(address)),
            Self::Jump(target) => Some(target),
            _ => None,
        }
    }

    /// The same, if the instruction itself has the address.
    pub fn jump_address(self) -> Option<u64> {
        let Target::Address(to) = self.jump()? else { return None };
        Some(to)
    }

    /// Whether the next instruction may follow.
    pub fn goes_on(self) -> bool {
        !matches!(self, Self::Jump(_) | Self::Return | Self::Stop)
    }

    /// `None` for an instruction that only goes on to the next.
    pub(super) fn operation(self) -> Option<Operation> {
        match self {
            Self::Next => None,
            Self::Call(_) | Self::SystemCall => Some(Operation::Call),
            _ => Some(Operation::Jump),
        }
    }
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

impl Effect {
    pub(super) fn mask(register: Register, mask: u64) -> Self {
        Self::SetToMultiple(register, 1 << (mask.trailing_zeros() % 64))
    }

    /// Those of an instruction of which only the operand is known.
    pub(super) fn of_operand(operand: Option<Operand>) -> Vec<Self> {
        let store = |it: Operand| Self::Store { to: it.address, size: it.size, word: None };
        Vec::from_iter(operand.filter(|operand| operand.writes).map(store))
    }
}

/// The registers of a mask, lowest first.
pub fn registers_in(mask: u64) -> impl Iterator<Item = Register> {
    (0..(u64::BITS - mask.leading_zeros()) as u8).filter(move |register| mask >> register & 1 == 1)
}
