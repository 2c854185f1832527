//! Each architecture's registers, calling convention and decoder. A recording may be of another
//! than this machine's.

use rperf_common::clock::{ARM_IP, ARM_WORDS, X86_IP, X86_WORDS};

use super::instruction::{Flow, Instruction, Register, Target};
use super::{Code, arm64, x86};

/// x86 decoding falls into step within a few instructions, so one of these starts is right.
const STARTS_TO_TRY: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    /// A 32-bit process on an x86-64 kernel.
    X86,
    Arm64,
}

pub struct Convention {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    /// DWARF's canonical frame address, from the stack pointer at a function's entry.
    pub frame_address: i64,
    /// The first is also that of a system call.
    pub arguments: &'static [Register],
    pub result: Register,
    /// A direct call and one through the GOT come first, since their tails may read as others.
    pub(super) call_lengths: &'static [usize],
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

    pub const LONGEST_CALL: u64 = 7;

    pub fn of_elf(machine: u16) -> Option<Self> {
        match machine {
            object::elf::EM_X86_64 => Some(Self::X86_64),
            object::elf::EM_AARCH64 => Some(Self::Arm64),
            _ => None,
        }
    }

    pub fn convention(self) -> &'static Convention {
        if self == Self::Arm64 { &arm64::CONVENTION } else { &x86::CONVENTION }
    }

    /// The integer register that has this number in DWARF.
    pub fn dwarf_register(self, number: u16) -> Option<Register> {
        match self {
            Self::Arm64 => (number <= arm64::SP.into()).then_some(number as u8),
            _ => x86::from_dwarf(number),
        }
    }

    pub fn register_words(self) -> usize {
        if self == Self::Arm64 { ARM_WORDS } else { X86_WORDS }
    }

    pub fn instruction_pointer(self, registers: &[u64]) -> u64 {
        registers[if self == Self::Arm64 { ARM_IP } else { X86_IP }]
    }

    pub fn stack_pointer(self, registers: &[u64]) -> u64 {
        registers[usize::from(self.convention().stack_pointer)]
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

    /// The instructions in `code`, taking its first byte to start one.
    pub fn instructions(self, code: Code<'_>) -> Box<dyn Iterator<Item = Instruction> + '_> {
        match self {
            Self::X86_64 => Box::new(x86::instructions(64, code)),
            Self::X86 => Box::new(x86::instructions(32, code)),
            Self::Arm64 => Box::new(arm64::instructions(code)),
        }
    }

    pub(super) fn instruction_at(self, address: u64, code: Code) -> Option<Instruction> {
        self.instructions(code.from(address)?).next()
    }

    /// Only the address and the flow of each, which is quicker.
    pub fn outline(self, code: Code) -> Vec<(u64, Flow)> {
        match self {
            Self::X86_64 => x86::outline(64, code),
            Self::X86 => x86::outline(32, code),
            Self::Arm64 => arm64::outline(code),
        }
    }

    /// The outline in which `ip` starts an instruction, and that instruction's index.
    pub(super) fn outline_around(self, ip: u64, code: Code) -> Option<(Vec<(u64, Flow)>, usize)> {
        (0..STARTS_TO_TRY).find_map(|skipped| {
            let outline = self.outline(code.from(code.start.checked_add(skipped)?)?);
            let here = outline.binary_search_by_key(&ip, |(address, _)| *address).ok()?;
            Some((outline, here))
        })
    }

    /// The slot that the stub in `code` jumps through.
    pub fn stub_slot(self, code: Code) -> Option<u64> {
        if self == Self::Arm64 {
            return arm64::stub_slot(code);
        }
        match self.outline(code).into_iter().find(|(_, flow)| *flow != Flow::Next)? {
            (_, Flow::Jump(Target::Slot(slot))) => Some(slot),
            _ => None,
        }
    }

    /// Where the call that ends `bytes`, and returns to `end`, leads. `None` if there is none.
    pub fn call_ending(self, bytes: &[u8], end: u64) -> Option<Target> {
        self.convention().call_lengths.iter().find_map(|length| {
            let bytes = bytes.get(bytes.len().checked_sub(*length)?..)?;
            match self.outline(Code { start: end.wrapping_sub(*length as u64), bytes })[..] {
                [(_, Flow::Call(target))] => Some(target),
                _ => None,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use object::elf::{EM_AARCH64, EM_X86_64};

    use super::*;

    #[test]
    fn each_form_of_call_is_recognised() {
        let call =
            |machine, bytes: &[u8]| Architecture::of_elf(machine)?.call_ending(bytes, 0x1000);
        assert_eq!(call(EM_X86_64, &[0x90, 0xe8, 0x10, 0, 0, 0]), Some(Target::Address(0x1010)));
        assert_eq!(call(EM_X86_64, &[0x90, 0xff, 0x15, 0x20, 0, 0, 0]), Some(Target::Slot(0x1020)));
        assert_eq!(
            call(EM_X86_64, &[0x90, 0x90, 0xff, 0xd0]),
            x86::from_dwarf(0).map(Target::Register)
        );
        assert_eq!(call(EM_X86_64, &[0x90; 7]), None);
        assert_eq!(call(EM_AARCH64, &0x9400_0004u32.to_le_bytes()), Some(Target::Address(0x100c)));
        assert_eq!(call(EM_AARCH64, &0xd63f_0040u32.to_le_bytes()), Some(Target::Register(2)));
    }
}
