//! What a sampled thread was doing, from its registers and its code: the memory that it used
//! ([`plan`]), whether it was spinning ([`spin`]) or reading through an array ([`stream`]), and how
//! far its loop had come ([`induction`]).
//!
//! Each architecture describes its instructions in the terms of [`instruction`] and [`effect`].
//! The analyses reason about those alone.

mod arm64;
mod dataflow;
mod effect;
mod graph;
pub mod induction;
pub mod instruction;
pub mod plan;
#[cfg(test)]
mod snippets;
pub mod spin;
pub mod stream;
mod x86;

use rperf_common::clock::{ARM_IP, ARM_WORDS, X86_IP, X86_WORDS};

use self::effect::Effect;
use self::instruction::{Flow, Instruction};

/// x86 decoding falls into step within a few instructions, so one of these starts is right.
const STARTS_TO_TRY: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    /// A 32-bit process on an x86-64 kernel.
    X86,
    Arm64,
}

/// Some of a process's code.
#[derive(Clone, Copy, Debug)]
pub struct Code<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Architecture {
    /// That of the running kernel, if there is a decoder for it.
    pub const NATIVE: Option<Self> = if cfg!(target_arch = "x86_64") {
        Some(Self::X86_64)
    } else if cfg!(target_arch = "aarch64") {
        Some(Self::Arm64)
    } else {
        None
    };

    pub fn register_words(self) -> usize {
        if self == Self::Arm64 { ARM_WORDS } else { X86_WORDS }
    }

    pub fn instruction_pointer(self, registers: &[u64]) -> u64 {
        registers[if self == Self::Arm64 { ARM_IP } else { X86_IP }]
    }

    pub fn stack_pointer(self, registers: &[u64]) -> u64 {
        registers[usize::from(self.stack_register())]
    }

    fn stack_register(self) -> u8 {
        if self == Self::Arm64 { arm64::SP } else { x86::SP }
    }

    fn frame_register(self) -> u8 {
        if self == Self::Arm64 { arm64::FRAME_POINTER } else { x86::FRAME_POINTER }
    }

    /// A bit for each register that a call may change.
    fn call_clobbers(self) -> u64 {
        if self == Self::Arm64 { arm64::CALL_CLOBBERS } else { x86::CALL_CLOBBERS }
    }

    /// What a thread with these registers runs on this kernel, if there is a decoder for it.
    pub fn of_thread(self, registers: &[u64]) -> Option<Self> {
        match self {
            Self::Arm64 => (!arm64::is_32_bit(registers)).then_some(self),
            _ => Some(if x86::is_32_bit(registers) { Self::X86 } else { Self::X86_64 }),
        }
    }

    /// x86 traps after the access, and arm64 before it.
    pub fn watchpoint_traps_after(self) -> bool {
        self != Self::Arm64
    }

    /// The address and the flow of each instruction, taking the first byte to start one.
    fn outline(self, code: Code) -> Vec<(u64, Flow)> {
        match self {
            Self::X86_64 => x86::outline(64, code),
            Self::X86 => x86::outline(32, code),
            Self::Arm64 => arm64::outline(code),
        }
    }

    /// The outline in which `ip` starts an instruction, and that instruction's index.
    fn outline_around(self, ip: u64, code: Code) -> Option<(Vec<(u64, Flow)>, usize)> {
        (0..STARTS_TO_TRY).find_map(|skipped| {
            let outline = self.outline(code.from(code.start.checked_add(skipped)?)?);
            let here = outline.binary_search_by_key(&ip, |(address, _)| *address).ok()?;
            Some((outline, here))
        })
    }

    /// What the instruction that `code` starts with computes.
    fn effect(self, code: Code) -> Option<Effect> {
        match self {
            Self::X86_64 => x86::effect::of(64, code),
            Self::X86 => x86::effect::of(32, code),
            Self::Arm64 => arm64::effect::of(code),
        }
    }

    /// The instruction that `code` starts with.
    fn describe(self, code: Code) -> Option<Instruction> {
        match self {
            Self::X86_64 => x86::describe(64, code),
            Self::X86 => x86::describe(32, code),
            Self::Arm64 => arm64::describe(code),
        }
    }
}

impl Code<'_> {
    fn from(self, address: u64) -> Option<Self> {
        let skipped = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(Self { start: address, bytes: self.bytes.get(skipped..)? })
    }
}
