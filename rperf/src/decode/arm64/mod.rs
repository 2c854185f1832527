//! A64 instructions.

pub mod effect;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{
    self, InstDecoder, Opcode, Operand as Argument, SIMDSizeCode, ShiftStyle, SizeCode,
};

use super::Code;
use super::instruction::{Extension, Flow, Formula, Instruction, Operand};

pub const SP: u8 = 31;
pub const FRAME_POINTER: u8 = 29;
/// x0 to x18, the link register and the flags.
pub const CALL_CLOBBERS: u64 = 0x7_ffff | 1 << 30 | 1 << PSTATE;
/// Outside an address, register 31 reads as zero.
const ZERO: u16 = 31;
const PSTATE: usize = 33;
const AARCH32: u64 = 1 << 4;
/// The top byte of a pointer is a tag.
const TAG_BITS: u8 = 8;

pub fn is_32_bit(registers: &[u64]) -> bool {
    registers[PSTATE] & AARCH32 != 0
}

pub fn outline(code: Code) -> Vec<(u64, Flow)> {
    let words = (code.start..).step_by(4).zip(code.bytes.chunks_exact(4));
    let flow_at = |address, bytes| decode(bytes).map_or(Flow::Elsewhere, |it| flow(&it, address));
    words.map(|(address, bytes)| (address, flow_at(address, bytes))).collect()
}

pub fn describe(code: Code) -> Option<Instruction> {
    let word = u32::from_le_bytes(*code.bytes.first_chunk()?);
    let found = decode(code.bytes)?;
    Some(Instruction {
        address: code.start,
        length: 4,
        flow: flow(&found, code.start),
        operand: operand(&found, word),
        clobbers: clobbers(&found),
        sets: assignment(&found, code.start),
    })
}

fn decode(bytes: &[u8]) -> Option<a64::Instruction> {
    InstDecoder::default().decode(&mut U8Reader::new(bytes)).ok()
}

fn flow(found: &a64::Instruction, address: u64) -> Flow {
    use Opcode::*;
    let target = found.operands.iter().find_map(|argument| match argument {
        Argument::PCOffset(offset) => Some(address.wrapping_add_signed(*offset)),
        _ => None,
    });
    match (found.opcode, target) {
        (B, Some(target)) => Flow::Jump(target),
        (Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ, Some(target)) => Flow::Branch(target),
        (BL | BLR | SVC | BLRAA | BLRAAZ | BLRAB | BLRABZ, _) => Flow::Call,
        (BR | RET | BRK | UDF | BRAA | BRAAZ | BRAB | BRABZ, _) => Flow::Elsewhere,
        (RETAA | RETAB | RETAASPPC | RETABSPPC | RETAASPPCR | RETABSPPCR, _) => Flow::Elsewhere,
        _ => Flow::Next,
    }
}

/// Whether it reads, and whether it writes, given that it has an address.
#[rustfmt::skip]
fn direction(opcode: Opcode) -> Option<(bool, bool)> {
    use Opcode::*;
    match opcode {
        PRFM | PRFUM | LDG | LDGM | STG | STGM | STZG | STZGM | ST2G | STZ2G => None,
        STR | STRB | STRH | STRW | STUR | STURB | STURH | STTR | STTRB | STTRH | STP | STNP
        | STLR | STLRB | STLRH | STLLR | STLLRB | STLLRH | STLUR | STLURB | STLURH
        | ST1 | ST2 | ST3 | ST4 => Some((false, true)),
        _ if is_store_exclusive(opcode) => Some((false, true)),
        SWP(_) | SWPB(_) | SWPH(_) | CAS(_) | CASB(_) | CASH(_) | CASP(_)
        | LDADD(_) | LDADDB(_) | LDADDH(_) | LDCLR(_) | LDCLRB(_) | LDCLRH(_)
        | LDEOR(_) | LDEORB(_) | LDEORH(_) | LDSET(_) | LDSETB(_) | LDSETH(_)
        | LDSMAX(_) | LDSMAXB(_) | LDSMAXH(_) | LDSMIN(_) | LDSMINB(_) | LDSMINH(_)
        | LDUMAX(_) | LDUMAXB(_) | LDUMAXH(_) | LDUMIN(_) | LDUMINB(_) | LDUMINH(_)
            => Some((true, true)),
        _ => Some((true, false)),
    }
}

fn is_store_exclusive(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, STXR | STXRB | STXRH | STXP | STLXR | STLXRB | STLXRH | STLXP)
}

fn address(argument: &Argument) -> Option<Formula> {
    let from = |base: u16| Formula {
        base: Some(base as u8),
        ignored_bits: TAG_BITS,
        ..Formula::default()
    };
    Some(match *argument {
        Argument::RegPreIndex(base, offset, _) => {
            Formula { displacement: i64::from(offset) as u64, ..from(base) }
        }
        Argument::RegPostIndex(base, _) | Argument::RegPostIndexReg(base, _) => from(base),
        Argument::RegRegOffset(base, index, _, style, shift) => {
            let extension = match style {
                ShiftStyle::UXTW => Extension::Unsigned32,
                ShiftStyle::SXTW => Extension::Signed32,
                _ => Extension::Whole,
            };
            let index = (index != ZERO).then_some((index as u8, extension));
            Formula { index, shift, ..from(base) }
        }
        _ => return None,
    })
}

fn operand(found: &a64::Instruction, word: u32) -> Option<Operand> {
    let address = found.operands.iter().find_map(address)?;
    let (reads, writes) = direction(found.opcode)?;
    Some(Operand { address, size: size(found, word), reads, writes })
}

fn size(found: &a64::Instruction, word: u32) -> u8 {
    use Opcode::*;
    let vector = |code| match code {
        SIMDSizeCode::B => 1,
        SIMDSizeCode::H => 2,
        SIMDSizeCode::S => 4,
        SIMDSizeCode::D => 8,
        SIMDSizeCode::Q => 16,
    };
    let is_pair = matches!(found.opcode, LDP | LDNP | LDXP | LDAXP | STP | STNP | STXP | STLXP);
    match (found.opcode, found.operands[usize::from(is_pair)]) {
        (LDPSW | LDRAA | LDRAB, _) => 8,
        (LD1R | LD2R | LD3R | LD4R, Argument::SIMDRegisterGroup(_, _, element, count))
        | (_, Argument::SIMDRegisterGroupLane(_, element, count, _)) => vector(element) * count,
        (_, Argument::SIMDRegisterGroup(whole, _, _, count)) => vector(whole) * count,
        (_, Argument::SIMDRegister(code, _)) => vector(code) << u8::from(is_pair),
        (_, Argument::Register(code, _) | Argument::RegisterPair(code, _))
            if is_pair || matches!(found.opcode, CASP(_)) =>
        {
            if code == SizeCode::X {
                16
            } else {
                8
            }
        }
        // Every other load and store has its size in the top two bits.
        _ => 1 << (word >> 30),
    }
}

/// Errs on the side of too many, which only costs a sample.
fn clobbers(found: &a64::Instruction) -> u64 {
    let is_memory = found.operands.iter().any(|argument| address(argument).is_some());
    let results = match direction(found.opcode) {
        _ if !is_memory || is_store_exclusive(found.opcode) => 1,
        Some((true, _)) => 2,
        _ => 0,
    };
    let changed = |(position, argument): (usize, &Argument)| match *argument {
        Argument::RegPreIndex(base, _, true)
        | Argument::RegPostIndex(base, _)
        | Argument::RegPostIndexReg(base, _) => 1 << base,
        _ if position >= results => 0,
        Argument::Register(_, register) if register != ZERO => 1 << register,
        Argument::RegisterOrSP(_, register) => 1 << register,
        Argument::RegisterPair(_, first) => 0b11 << first,
        _ => 0,
    };
    found.operands.iter().enumerate().map(changed).fold(0u64, |all, mask| all | mask)
}

fn assignment(found: &a64::Instruction, address: u64) -> Option<(u8, Formula)> {
    use SizeCode::X;
    let (target, base, displacement) = match (found.opcode, found.operands) {
        (Opcode::ADRP, [Argument::Register(_, target), Argument::PCOffset(offset), ..]) => {
            (target, None, (address & !0xfff).wrapping_add_signed(offset))
        }
        (
            Opcode::ADD,
            [
                Argument::RegisterOrSP(X, target),
                Argument::RegisterOrSP(X, base),
                Argument::Immediate(add),
                _,
            ],
        ) => (target, Some(base as u8), add.into()),
        _ => return None,
    };
    Some((target as u8, Formula { base, displacement, ..Formula::default() }))
}
