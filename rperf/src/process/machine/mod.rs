//! Machine code, as far as calls and pointers go. A recording may be of another architecture.

mod arm64;
mod instruction;
mod x86;

use object::elf::{EM_AARCH64, EM_X86_64};

pub use self::instruction::{Effect, Flow, IMAGE, Instruction, REGISTERS, Register, Sum, Target};

/// Takes code, and its address.
type Decoder<T> = fn(&[u8], u64) -> T;

/// An architecture's calling convention and decoder.
pub struct Machine {
    pub stack_pointer: Register,
    /// DWARF's canonical frame address, from the stack pointer at a function's entry.
    pub frame_address: i64,
    /// The first is also that of a system call.
    pub arguments: &'static [Register],
    pub result: Register,
    pub caller_saved: &'static [Register],
    /// The instructions in the code at an address, without padding.
    pub decode: Decoder<Vec<Instruction>>,
    /// Only the address and flow of each, which is quicker, with padding.
    pub flows: Decoder<Vec<(u64, Flow)>>,
    /// The slot that the stub in the code at an address jumps through.
    pub stub_slot: Decoder<Option<u64>>,
    /// A direct call and one through the GOT come first, since their tails may read as others.
    call_lengths: &'static [usize],
}

impl Machine {
    pub const LONGEST_CALL: u64 = 7;

    pub fn of(elf_machine: u16) -> Option<&'static Self> {
        match elf_machine {
            EM_X86_64 => Some(&Self {
                stack_pointer: x86::SP,
                frame_address: 8,
                arguments: &[5, 4, 1, 2, 8, 9],
                result: 0,
                caller_saved: &[0, 1, 2, 4, 5, 8, 9, 10, 11],
                decode: x86::decode,
                flows: x86::flows,
                stub_slot: x86::stub_slot,
                call_lengths: &[5, 6, 2, 3, 4, 7],
            }),
            EM_AARCH64 => Some(&Self {
                stack_pointer: arm64::SP,
                frame_address: 0,
                arguments: &[0, 1, 2, 3, 4, 5, 6, 7, 8],
                result: 0,
                caller_saved: &[
                    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 30,
                ],
                decode: arm64::decode,
                flows: arm64::flows,
                stub_slot: arm64::stub_slot,
                call_lengths: &[4],
            }),
            _ => None,
        }
    }

    /// Where the call that ends `bytes`, and returns to `end`, leads. `None` if there is none.
    pub fn call_ending(&self, bytes: &[u8], end: u64) -> Option<Target> {
        self.call_lengths.iter().find_map(|length| {
            let call = bytes.get(bytes.len().checked_sub(*length)?..)?;
            match (self.flows)(call, end.wrapping_sub(*length as u64))[..] {
                [(_, Flow::Call(target))] => Some(target),
                _ => None,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_call_is_recognised() {
        let call = |machine, bytes: &[u8]| Machine::of(machine)?.call_ending(bytes, 0x1000);
        assert_eq!(call(EM_X86_64, &[0x90, 0xe8, 0x10, 0, 0, 0]), Some(Target::Address(0x1010)));
        assert_eq!(call(EM_X86_64, &[0x90, 0xff, 0x15, 0x20, 0, 0, 0]), Some(Target::Slot(0x1020)));
        assert_eq!(call(EM_X86_64, &[0x90, 0x90, 0xff, 0xd0]), Some(Target::Register(0)));
        assert_eq!(call(EM_X86_64, &[0x90; 7]), None);
        assert_eq!(call(EM_AARCH64, &0x9400_0004u32.to_le_bytes()), Some(Target::Address(0x100c)));
        assert_eq!(call(EM_AARCH64, &0xd63f_0040u32.to_le_bytes()), Some(Target::Register(2)));
    }
}
