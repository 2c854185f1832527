//! x86 instructions.

pub mod effect;

use iced_x86::{
    CodeSize, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register, UsedMemory,
};

use super::Code;
use super::instruction::{Extension, Flow, Formula, Instruction, Operand};

pub const SP: u8 = 19;
pub const FRAME_POINTER: u8 = 4;
/// r11 to r8, rax, rcx, rdx, rsi and rdi, and the flags.
pub const CALL_CLOBBERS: u64 = 0x1ff << 6 | 1 << FLAGS;
const FLAGS: u8 = 18;
const CS: usize = 17;
const USER32_CS: u16 = 0x23;
/// Where `pt_regs` keeps rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi and r8 to r15.
const WORDS: [u8; 16] = [10, 11, 12, 5, SP, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0];

pub fn is_32_bit(registers: &[u64]) -> bool {
    registers[CS] as u16 == USER32_CS
}

pub fn outline(bitness: u32, code: Code) -> Vec<(u64, Flow)> {
    let decoder = Decoder::with_ip(bitness, code.bytes, code.start, DecoderOptions::NONE);
    let mut outline = Vec::with_capacity(code.bytes.len() / 3);
    outline.extend(decoder.into_iter().map(|found| (found.ip(), flow(&found))));
    outline
}

pub fn describe(bitness: u32, code: Code) -> Option<Instruction> {
    let found = Decoder::with_ip(bitness, code.bytes, code.start, DecoderOptions::NONE).decode();
    if found.is_invalid() {
        return None;
    }
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&found);
    let written = info.used_registers().iter().filter(|used| writes(used.access()));
    let clobbers = written.filter_map(|used| word(used.register()));
    // What a push, pop, call or return does to the thread's own stack is of no interest.
    let is_explicit = |used: &&UsedMemory| {
        !found.is_stack_instruction() || used.base().full_register() != Register::RSP
    };
    Some(Instruction {
        address: code.start,
        length: found.len() as u8,
        flow: flow(&found),
        operand: info.used_memory().iter().filter(is_explicit).find_map(operand),
        clobbers: clobbers.fold(0, |mask, word| mask | 1 << word),
        sets: assignment(&found),
    })
}

fn flow(found: &iced_x86::Instruction) -> Flow {
    match found.flow_control() {
        FlowControl::Next => Flow::Next,
        FlowControl::UnconditionalBranch => Flow::Jump(found.near_branch_target()),
        FlowControl::ConditionalBranch => Flow::Branch(found.near_branch_target()),
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        _ => Flow::Elsewhere,
    }
}

fn operand(used: &UsedMemory) -> Option<Operand> {
    // The bases of %fs and %gs are not among the saved registers. They lead to a thread's own data.
    if matches!(used.segment(), Register::FS | Register::GS) {
        return None;
    }
    let reads = !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite);
    let address = Formula {
        base: optional_word(used.base())?,
        index: optional_word(used.index())?.map(|index| (index, Extension::Whole)),
        shift: used.scale().trailing_zeros() as u8,
        displacement: used.displacement(),
        ignored_bits: match used.address_size() {
            CodeSize::Code16 => return None,
            CodeSize::Code32 => 32,
            _ => 0,
        },
    };
    let is_access = !matches!(used.access(), OpAccess::None | OpAccess::NoMemAccess);
    let size =
        u8::try_from(used.memory_size().size()).ok().filter(|size| is_access && *size > 0)?;
    Some(Operand { address, size, reads, writes: writes(used.access()) })
}

fn assignment(found: &iced_x86::Instruction) -> Option<(u8, Formula)> {
    let target = found.op0_register();
    let whole = |register: Register| word(register).filter(|_| register.is_gpr64());
    let (base, displacement) = match (found.mnemonic(), found.op1_kind()) {
        (Mnemonic::Mov, OpKind::Immediate32) if target.is_gpr32() => (None, found.immediate(1)),
        _ if !target.is_gpr64() => return None,
        (Mnemonic::Mov, OpKind::Immediate64 | OpKind::Immediate32to64) => {
            (None, found.immediate(1))
        }
        (Mnemonic::Mov, OpKind::Register) => (Some(whole(found.op1_register())?), 0),
        (Mnemonic::Add, OpKind::Immediate8to64 | OpKind::Immediate32to64) => {
            (word(target), found.immediate(1))
        }
        (Mnemonic::Lea, _) if found.is_ip_rel_memory_operand() => {
            (None, found.ip_rel_memory_address())
        }
        (Mnemonic::Lea, _) if found.memory_index() == Register::None => {
            (Some(whole(found.memory_base())?), found.memory_displacement64())
        }
        _ => return None,
    };
    Some((word(target)?, Formula { base, displacement, ..Formula::default() }))
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn word(register: Register) -> Option<u8> {
    register.is_gpr().then(|| WORDS.get(register.full_register().number()).copied())?
}

/// `Some(None)` for no register, and `None` for one that cannot be followed, such as a vector.
fn optional_word(register: Register) -> Option<Option<u8>> {
    match register {
        Register::None => Some(None),
        _ if register.is_gpr64() || register.is_gpr32() => word(register).map(Some),
        _ => None,
    }
}
