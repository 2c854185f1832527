//! A64 instructions.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{
    InstDecoder, Instruction as Decoded, Opcode, Operand, SIMDSizeCode, ShiftStyle, SizeCode,
};

use super::instruction::{
    Effect, Flow, IMAGE, Instruction, REALIGNMENT, Register, SCRATCH, Sum, Target,
};

pub const SP: Register = 31;
/// Where it is not the stack pointer, register 31 reads as zero.
const ZERO: u16 = 31;
const NOP: u32 = 0xd503_201f;

pub fn decode(bytes: &[u8], start: u64) -> Vec<Instruction> {
    let describe = |(index, bytes): (usize, &[u8; 4])| {
        let (address, word) = (start.wrapping_add(4 * index as u64), u32::from_le_bytes(*bytes));
        let Some(found) = decode_one(bytes) else {
            // Mostly a vector instruction of a later extension. Its result is in the lowest bits.
            let result = (word % 32 != u32::from(ZERO)).then(|| Effect::clobber(word as u8 % 32));
            let effects = Vec::from_iter(result);
            return Some(Instruction { address, flow: Flow::Next, access: None, effects });
        };
        let (flow, access) = (flow(&found, address), found.operands.iter().find_map(memory));
        let effects = match (flow, access) {
            (Flow::Next, Some(at)) => transfer(&found, at),
            (Flow::Next, None) => arithmetic(&found, address).unwrap_or_else(|| {
                Vec::from_iter(register(&found.operands[0]).map(Effect::clobber))
            }),
            _ => Vec::new(),
        };
        (word != NOP).then_some(Instruction { address, flow, access, effects })
    };
    bytes.as_chunks().0.iter().enumerate().filter_map(describe).collect()
}

pub fn flows(bytes: &[u8], start: u64) -> Vec<(u64, Flow)> {
    let flow_of = |(index, bytes): (usize, &[u8; 4])| {
        let address = start.wrapping_add(4 * index as u64);
        (address, decode_one(bytes).map_or(Flow::Next, |found| flow(&found, address)))
    };
    bytes.as_chunks().0.iter().enumerate().map(flow_of).collect()
}

/// A stub finds the slot's page with `adrp`, and loads from there.
pub fn stub_slot(bytes: &[u8], start: u64) -> Option<u64> {
    let stub = decode(bytes, start);
    let page = stub.iter().flat_map(|found| &found.effects).find_map(|effect| match effect {
        Effect::Set(_, Sum { terms: [Some((IMAGE, _)), _], constant }) => Some(*constant),
        _ => None,
    });
    Some(page?.wrapping_add(stub.iter().find_map(|found| found.access)?.constant) as u64)
}

fn decode_one(bytes: &[u8]) -> Option<Decoded> {
    InstDecoder::default().decode(&mut U8Reader::new(bytes)).ok()
}

fn flow(found: &Decoded, address: u64) -> Flow {
    use Opcode::*;
    let target = found.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(offset) => Some(address.wrapping_add_signed(*offset)),
        _ => None,
    });
    let indirect = register(&found.operands[0]).map_or(Target::Unknown, Target::Register);
    match (found.opcode, target) {
        (B, Some(target)) => Flow::Jump(Target::Address(target)),
        (BL, Some(target)) => Flow::Call(Target::Address(target)),
        (Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ, Some(target)) => Flow::Branch(target),
        (BR | BRAA | BRAAZ | BRAB | BRABZ, _) => Flow::Jump(indirect),
        (BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ, _) => Flow::Call(indirect),
        (RET | RETAA | RETAB, _) => Flow::Return,
        (SVC, _) => Flow::SystemCall,
        (BRK | UDF, _) => Flow::Stop,
        _ => Flow::Next,
    }
}

fn register(operand: &Operand) -> Option<Register> {
    match *operand {
        Operand::Register(_, number) if number != ZERO => Some(number as u8),
        Operand::RegisterOrSP(_, number) => Some(number as u8),
        _ => None,
    }
}

fn word(operand: &Operand) -> Option<Register> {
    register(operand).filter(|_| matches!(operand, Operand::Register(SizeCode::X, _)))
}

fn memory(operand: &Operand) -> Option<Sum> {
    Some(match *operand {
        Operand::RegPreIndex(base, offset, _) => Sum::of(base as u8, offset.into()),
        Operand::RegPostIndex(base, _)
        | Operand::RegPostIndexReg(base, _)
        | Operand::RegRegOffset(base, ZERO, ..) => Sum::of(base as u8, 0),
        Operand::RegRegOffset(base, index, _, _, shift) => {
            Sum::of(base as u8, 0).plus(index as u8, 1 << (shift % 64))
        }
        _ => return None,
    })
}

fn transfer(found: &Decoded, at: Sum) -> Vec<Effect> {
    use Opcode::*;
    let mut effects = vec![Effect::Set(SCRATCH, at)];
    for (position, operand) in (0..).zip(&found.operands) {
        let size = match operand {
            Operand::SIMDRegister(SIMDSizeCode::Q, _) => 16,
            Operand::SIMDRegister(SIMDSizeCode::D, _) | Operand::Register(SizeCode::X, _) => 8,
            _ => 4,
        };
        let to = Sum::of(SCRATCH, position * i64::from(size));
        effects.extend(match (found.opcode, *operand) {
            (_, Operand::RegPreIndex(base, offset, true) | Operand::RegPostIndex(base, offset)) => {
                Some(Effect::Set(base as u8, Sum::of(base as u8, offset.into())))
            }
            (_, Operand::RegPostIndexReg(base, _)) => Some(Effect::clobber(base as u8)),
            (_, Operand::RegisterPair(_, first)) => Some(Effect::clobber(first as u8)),
            (
                STR | STUR | STP | STLR | STRB | STRH | STURB | STURH | STLRB | STLRH,
                Operand::Register(..) | Operand::SIMDRegister(..),
            ) => Some(Effect::Store { to, size, word: word(operand) }),
            (LDR | LDUR | LDP | LDAR | LDAPR, _) if word(operand).is_some() => {
                word(operand).map(|register| Effect::Load(register, to))
            }
            _ => register(operand).map(Effect::clobber),
        });
    }
    effects
}

/// The instructions that compilers move pointers and scale indexes with.
fn arithmetic(found: &Decoded, address: u64) -> Option<Vec<Effect>> {
    use Effect::Set;
    use Opcode::*;
    let [first, second, third, fourth] = &found.operands;
    let (to, from) = (register(first)?, register(second));
    let constant = |operand: &Operand| match *operand {
        Operand::Immediate(value) => Some(i64::from(value)),
        Operand::Imm64(value) => Some(value as i64),
        Operand::ImmShift(value, shift) => Some(i64::from(value) << (shift % 64)),
        _ => None,
    };
    let sign = if matches!(found.opcode, SUB | SUBS) { -1 } else { 1 };
    Some(match (found.opcode, *second, *third) {
        (ADRP, Operand::PCOffset(offset), _) => {
            vec![Set(to, Sum::of(IMAGE, (address & !0xfff).wrapping_add_signed(offset) as i64))]
        }
        (ADR, Operand::PCOffset(offset), _) => {
            vec![Set(to, Sum::of(IMAGE, address.wrapping_add_signed(offset) as i64))]
        }
        (MOVZ, ..) => vec![Set(to, Sum::constant(constant(second)?))],
        (ORR, Operand::Register(SizeCode::X, ZERO), Operand::RegShift(_, 0, _, from))
            if from != ZERO =>
        {
            vec![Set(to, Sum::of(from as u8, 0))]
        }
        (
            _,
            _,
            Operand::RegShift(ShiftStyle::LSR | ShiftStyle::ASR, ..) | Operand::RegShift(.., ZERO),
        ) => {
            return None;
        }
        (ADD | ADDS | SUB | SUBS, _, Operand::RegShift(_, shift, _, other)) => {
            vec![Set(to, Sum::of(from?, 0).plus(other as u8, sign << (shift % 64)))]
        }
        (ADD | ADDS | SUB | SUBS, ..) => {
            vec![Set(to, Sum::of(from?, constant(third)?.wrapping_mul(sign)))]
        }
        (MADD | SMADDL | UMADDL, ..) => {
            let added = register(fourth).map_or(Sum::default(), |added| Sum::of(added, 0));
            vec![
                Effect::Multiply(SCRATCH, [from?, register(third)?]),
                Set(to, added.plus(SCRATCH, 1)),
            ]
        }
        // These are `lsl`, `ubfiz` and `sbfiz`, which rotate zeros into the low bits.
        (UBFM | SBFM, ..) if constant(fourth)? < constant(third)? => {
            let width = if word(first).is_some() { 64 } else { 32 };
            let factor = 1 << ((width - constant(third)?) & 63);
            match constant(fourth)? {
                31.. => vec![Set(to, Sum::scaled(from?, factor))],
                _ => vec![Effect::SetToMultiple(to, factor as u64)],
            }
        }
        (AND, ..) if to == SP => vec![Set(SP, Sum::of(from?, REALIGNMENT))],
        (AND, ..) => vec![Effect::mask(to, constant(third)? as u64)],
        _ => return None,
    })
}
