//! x86-64 instructions.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction as Decoded, InstructionInfo,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Named,
};

use super::instruction::{
    Effect, Flow, IMAGE, Instruction, REALIGNMENT, Register, SCRATCH, Sum, Target,
};

pub const SP: Register = 7;
const FP: Register = 6;
/// DWARF's numbers for rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi and r8 to r15.
const NUMBERS: [Register; 16] = [0, 2, 1, 3, SP, FP, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

pub fn decode(bytes: &[u8], start: u64) -> Vec<Instruction> {
    let mut factory = InstructionInfoFactory::new();
    let decoded = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter();
    let describe = |found: Decoded| {
        let (flow, access) = (flow(&found), memory(&found));
        let effects = match flow {
            Flow::Next | Flow::SystemCall => on_pointers(&found, access)
                .unwrap_or_else(|| clobbers(&found, factory.info(&found), access)),
            _ => Vec::new(),
        };
        let access = access.filter(|_| found.mnemonic() != Mnemonic::Lea);
        Instruction { address: found.ip(), flow, access, effects }
    };
    decoded.filter(|found| found.mnemonic() != Mnemonic::Nop).map(describe).collect()
}

pub fn flows(bytes: &[u8], start: u64) -> Vec<(u64, Flow)> {
    let decoded = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter();
    decoded.map(|found| (found.ip(), flow(&found))).collect()
}

pub fn stub_slot(bytes: &[u8], start: u64) -> Option<u64> {
    match flows(bytes, start).into_iter().find(|(_, flow)| *flow != Flow::Next)? {
        (_, Flow::Jump(Target::Slot(slot))) => Some(slot),
        _ => None,
    }
}

fn flow(found: &Decoded) -> Flow {
    let target = || match found.op0_kind() {
        OpKind::NearBranch64 => Target::Address(found.near_branch_target()),
        OpKind::Register => number(found.op0_register()).map_or(Target::Unknown, Target::Register),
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

/// The address of the explicit memory operand, unless it is in thread-local storage.
fn memory(found: &Decoded) -> Option<Sum> {
    if !found.op_kinds().any(|kind| kind == OpKind::Memory)
        || matches!(found.memory_segment(), Named::FS | Named::GS)
    {
        return None;
    }
    if found.is_ip_rel_memory_operand() {
        return Some(Sum::of(IMAGE, found.ip_rel_memory_address() as i64));
    }
    let term = |register, factor| match register {
        Named::None => Some(None),
        _ => number(register).map(|register| Some((register, factor))),
    };
    let index = term(found.memory_index(), found.memory_index_scale().into())?;
    let constant = found.memory_displacement64() as i64;
    Some(Sum { terms: [term(found.memory_base(), 1)?, index], constant })
}

/// The instructions that compilers move pointers and scale indexes with.
fn on_pointers(found: &Decoded, memory: Option<Sum>) -> Option<Vec<Effect>> {
    use Effect::{Load, Set, Store};
    let register = |operand| {
        let register = found.op_register(operand);
        number(register)
            .filter(|_| found.op_kind(operand) == OpKind::Register && register.size() >= 4)
    };
    let word = |operand| register(operand).filter(|_| found.op_register(operand).is_gpr64());
    let constant = |operand| found.try_immediate(operand).ok().map(|value| value as i64);
    let top = Sum::of(SP, 0);
    let sign = if found.mnemonic() == Mnemonic::Sub { -1 } else { 1 };
    Some(match (found.mnemonic(), register(0)) {
        (Mnemonic::Push, _) => {
            vec![Set(SP, Sum::of(SP, -8)), Store { to: top, size: 8, word: word(0) }]
        }
        (Mnemonic::Pop, Some(to)) => vec![Load(to, top), Set(SP, Sum::of(SP, 8))],
        (Mnemonic::Leave, _) => vec![Set(SP, Sum::of(FP, 8)), Effect::clobber(FP)],
        (Mnemonic::Mov, None) => vec![Store { to: memory?, size: 8, word: Some(word(1)?) }],
        (Mnemonic::Mov, Some(to)) => vec![match (word(1), constant(1)) {
            (Some(from), _) => Set(to, Sum::of(from, 0)),
            (_, Some(value)) => Set(to, Sum::constant(value)),
            _ => Load(word(0)?, memory?),
        }],
        (Mnemonic::Lea, Some(to)) if found.memory_base().size() != 4 => vec![Set(to, memory?)],
        (Mnemonic::Add | Mnemonic::Sub, Some(to)) => match (register(1), constant(1)) {
            (Some(other), _) => vec![Set(to, Sum::of(to, 0).plus(other, sign))],
            (_, Some(value)) => vec![Set(word(0)?, Sum::of(to, value.wrapping_mul(sign)))],
            _ => vec![Load(SCRATCH, memory?), Set(word(0)?, Sum::of(to, 0).plus(SCRATCH, sign))],
        },
        (Mnemonic::Xor, Some(to)) if register(1) == Some(to) => vec![Set(to, Sum::constant(0))],
        (Mnemonic::Shl, Some(to)) => vec![Set(to, Sum::scaled(to, 1 << (constant(1)? & 63)))],
        (Mnemonic::Imul, Some(to)) => vec![Effect::SetToMultiple(to, constant(2)?.unsigned_abs())],
        (Mnemonic::And, Some(SP)) => vec![Set(SP, Sum::of(SP, REALIGNMENT))],
        (Mnemonic::And, Some(to)) => vec![Effect::mask(to, constant(1)? as u64)],
        _ => return None,
    })
}

fn clobbers(found: &Decoded, info: &InstructionInfo, memory: Option<Sum>) -> Vec<Effect> {
    let writes = |access| {
        use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
        matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
    };
    let to = memory.filter(|_| info.used_memory().iter().any(|used| writes(used.access())));
    let store =
        to.map(|to| Effect::Store { to, size: found.memory_size().size() as u16, word: None });
    let written = info.used_registers().iter().filter(|used| writes(used.access()));
    store
        .into_iter()
        .chain(written.filter_map(|used| number(used.register())).map(Effect::clobber))
        .collect()
}

fn number(register: Named) -> Option<Register> {
    register.is_gpr().then(|| NUMBERS.get(register.full_register().number()).copied())?
}
