//! What an instruction does to pointers, on any architecture.

/// By its number in DWARF.
pub type Register = u8;

/// For what an instruction works out on its way.
pub const SCRATCH: Register = 32;
/// Holds the address at which the binary is loaded.
pub const IMAGE: Register = 33;
pub const REGISTERS: usize = 34;

/// Aligning the stack pointer moves it by an unknown amount. Counting that as this large one keeps
/// the slots below it apart from those above.
pub const REALIGNMENT: i64 = -(1 << 32);

pub struct Instruction {
    pub address: u64,
    pub flow: Flow,
    /// The address of the memory that it reads or writes.
    pub access: Option<Sum>,
    /// In order.
    pub effects: Vec<Effect>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Address(u64),
    /// Wherever the pointer at this address leads.
    Slot(u64),
    Register(Register),
    Unknown,
}

/// Up to two registers, each times a factor, plus a constant.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    pub terms: [Option<(Register, i64)>; 2],
    pub constant: i64,
}

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Set(Register, Sum),
    /// Of a whole word.
    Load(Register, Sum),
    Store {
        to: Sum,
        size: u16,
        word: Option<Register>,
    },
    Multiply(Register, [Register; 2]),
    /// Of the new value, only a number that divides it is known.
    SetToMultiple(Register, u64),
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
}

impl Sum {
    pub fn of(register: Register, constant: i64) -> Self {
        Self { terms: [Some((register, 1)), None], constant }
    }

    pub fn constant(constant: i64) -> Self {
        Self { constant, ..Self::default() }
    }

    pub fn scaled(register: Register, factor: i64) -> Self {
        Self::default().plus(register, factor)
    }

    /// Sets the second term.
    pub fn plus(self, register: Register, factor: i64) -> Self {
        Self { terms: [self.terms[0], Some((register, factor))], ..self }
    }
}

impl Effect {
    pub fn clobber(register: Register) -> Self {
        Self::SetToMultiple(register, 1)
    }

    pub fn mask(register: Register, mask: u64) -> Self {
        Self::SetToMultiple(register, 1 << (mask.trailing_zeros() % 64))
    }
}
