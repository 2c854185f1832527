//! x86 instructions.

mod effects;
mod operation;

use iced_x86::{
    CodeSize, Decoder, DecoderOptions, FlowControl, Instruction as Decoded, InstructionInfo,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Named, UsedMemory,
};

use super::Code;
use super::architecture::Convention;
use super::formula::Formula;
use super::instruction::{Effect, Flow, IMAGE, Instruction, Operand, Operation, Register, Target};

const SP: Register = 19;
const FP: Register = 4;
const FLAGS: Register = 18;
const CS: usize = 17;
const USER32_CS: u16 = 0x23;
/// Where `pt_regs` keeps rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi and r8 to r15.
const WORDS: [Register; 16] = [10, 11, 12, 5, SP, FP, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0];
/// The same in DWARF's order: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp and r8 to r15.
const DWARF_WORDS: [Register; 16] = [10, 12, 11, 5, 13, 14, FP, SP, 9, 8, 7, 6, 3, 2, 1, 0];
/// r11 to r8, rax, rcx, rdx, rsi and rdi, and the flags.
const CALL_CLOBBERS: u64 = 0x1ff << 6 | 1 << FLAGS;

pub const CONVENTION: Convention = Convention {
    stack_pointer: SP,
    frame_pointer: FP,
    frame_address: 8,
    // rdi, rsi, rdx, rcx, r8 and r9.
    arguments: &[14, 13, 12, 11, 9, 8],
    result: 10,
    call_lengths: &[5, 6, 2, 3, 4, 7],
};

pub fn from_dwarf(number: u16) -> Option<Register> {
    DWARF_WORDS.get(usize::from(number)).copied()
}

pub fn is_32_bit(registers: &[u64]) -> bool {
    registers[CS] as u16 == USER32_CS
}

pub fn outline(bitness: u32, code: Code) -> Vec<(u64, Flow)> {
    let decoder = Decoder::with_ip(bitness, code.bytes, code.start, DecoderOptions::NONE);
    let mut outline = Vec::with_capacity(code.bytes.len() / 3);
    outline.extend(decoder.into_iter().map(|found| (found.ip(), flow(&found))));
    outline
}

pub fn instructions(bitness: u32, code: Code<'_>) -> impl Iterator<Item = Instruction> {
    let decoder = Decoder::with_ip(bitness, code.bytes, code.start, DecoderOptions::NONE);
    let mut factory = InstructionInfoFactory::new();
    decoder.into_iter().map(move |found| describe(&found, factory.info(&found)))
}

fn describe(found: &Decoded, info: &InstructionInfo) -> Instruction {
    // What a push, pop, call or return does to the thread's own stack is of no interest.
    let is_explicit = |used: &&UsedMemory| {
        !found.is_stack_instruction() || used.base().full_register() != Named::RSP
    };
    let operand = info.used_memory().iter().filter(is_explicit).find_map(|it| operand(found, it));
    let flow = flow(found);
    let operation = flow.operation().unwrap_or_else(|| operation::of(found, info));
    let changed = info.used_registers().iter().filter(|used| writes(used.access()));
    let changed = mask(changed.map(|used| used.register()));
    Instruction {
        address: found.ip(),
        length: found.len() as u8,
        flow,
        operation,
        operand,
        inputs: operation::inputs(found, info, operation, operand.is_some()),
        outputs: match flow {
            Flow::Call(_) => CALL_CLOBBERS,
            Flow::SystemCall => changed | 1 << CONVENTION.result | 1 << FLAGS,
            _ => changed | u64::from(found.rflags_modified() != 0) << FLAGS,
        },
        advances: None,
        effects: effects::of(found, operand).unwrap_or_else(|| Effect::of_operand(operand)),
        increment: operation::increment(found).filter(|_| operation == Operation::Increment),
        condition: operation::condition(found),
    }
}

fn flow(found: &Decoded) -> Flow {
    let target = || match found.op0_kind() {
        OpKind::NearBranch32 | OpKind::NearBranch64 => Target::Address(found.near_branch_target()),
        OpKind::Register => word(found.op0_register()).map_or(Target::Unknown, Target::Register),
        _ if found.is_ip_rel_memory_operand() => Target::Slot(found.ip_rel_memory_address()),
        _ => Target::Unknown,
    };
    match found.flow_control() {
        _ if found.mnemonic() == Mnemonic::Syscall => Flow::SystemCall,
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::ConditionalBranch => Flow::Branch(found.near_branch_target()),
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Flow::Jump(target()),
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call(target()),
        FlowControl::Return => Flow::Return,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Stop,
    }
}

fn operand(found: &Decoded, used: &UsedMemory) -> Option<Operand> {
    // The bases of %fs and %gs are not among the saved registers. They lead to a thread's own data.
    let is_known = !matches!(used.segment(), Named::FS | Named::GS)
        && !matches!(used.access(), OpAccess::None | OpAccess::NoMemAccess)
        && used.address_size() != CodeSize::Code16;
    let size = u8::try_from(used.memory_size().size()).ok().filter(|size| is_known && *size > 0)?;
    let address = formula(found, used.base(), (used.index(), used.scale()), used.displacement())?;
    Some(Operand {
        address: address.cut_unless(used.address_size() != CodeSize::Code32),
        size,
        reads: !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite),
        writes: writes(used.access()),
    })
}

/// `None` for a register that cannot be followed, such as a vector.
fn formula(
    found: &Decoded,
    base: Named,
    index: (Named, u32),
    displacement: u64,
) -> Option<Formula> {
    let optional = |register: Named| match register {
        Named::None => Some(None),
        _ => word(register).filter(|_| register.size() >= 4).map(Some),
    };
    let (formula, scale) = (Formula::constant(displacement as i64), index.1.into());
    Some(match found.is_ip_rel_memory_operand() {
        true => Formula { base: Some(IMAGE), ..formula },
        false => Formula { base: optional(base)?, index: optional(index.0)?, scale, ..formula },
    })
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn word(register: Named) -> Option<Register> {
    register.is_gpr().then(|| WORDS.get(register.full_register().number()).copied())?
}

fn mask(registers: impl IntoIterator<Item = Named>) -> u64 {
    registers.into_iter().filter_map(word).fold(0, |mask, word| mask | 1 << word)
}
