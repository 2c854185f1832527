//! A64 instructions.

mod effects;
mod operation;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{
    self, InstDecoder, Opcode, Operand as Argument, SIMDSizeCode, ShiftStyle, SizeCode,
};

use super::Code;
use super::architecture::Convention;
use super::formula::{Extension, Formula};
use super::instruction::{Flow, IMAGE, Instruction, Operand, Operation, Register, Target};

pub const SP: Register = 31;
/// x0 to x18, the link register and the flags.
const CALL_CLOBBERS: u64 = 0x7_ffff | 1 << 30 | 1 << PSTATE;
/// Outside an address, register 31 reads as zero.
const ZERO: u16 = 31;
const PSTATE: usize = 33;
const AARCH32: u64 = 1 << 4;
/// The top byte of a pointer is a tag.
const TAG_BITS: u8 = 8;

pub const CONVENTION: Convention = Convention {
    stack_pointer: SP,
    frame_pointer: 29,
    frame_address: 0,
    arguments: &[0, 1, 2, 3, 4, 5, 6, 7, 8],
    result: 0,
    call_lengths: &[4],
};

pub fn is_32_bit(registers: &[u64]) -> bool {
    registers[PSTATE] & AARCH32 != 0
}

/// Each word with its address, and what it is if the decoder knows.
fn decode(code: Code<'_>) -> impl Iterator<Item = (u64, u32, Option<a64::Instruction>)> {
    (0..).zip(code.bytes.as_chunks().0).map(move |(index, bytes): (u64, &[u8; 4])| {
        let found = InstDecoder::default().decode(&mut U8Reader::new(bytes)).ok();
        (code.start.wrapping_add(4 * index), u32::from_le_bytes(*bytes), found)
    })
}

pub fn outline(code: Code) -> Vec<(u64, Flow)> {
    decode(code).map(|(at, _, found)| (at, found.map_or(Flow::Next, |it| flow(&it, at)))).collect()
}

pub fn instructions(code: Code<'_>) -> impl Iterator<Item = Instruction> {
    decode(code).map(|(address, word, found)| {
        let unknown = Instruction {
            address,
            length: 4,
            flow: Flow::Next,
            operation: Operation::Untracked,
            operand: None,
            inputs: 0,
            // Mostly a vector instruction of a later extension. Its result is in the lowest bits.
            outputs: 1 << (word % 32) & !(1 << ZERO),
            advances: None,
            effects: Vec::new(),
            increment: None,
            condition: None,
        };
        let Some(found) = found else { return unknown };
        let (flow, operand) = (flow(&found, address), operand(&found, word));
        let operation = flow.operation().unwrap_or_else(|| operation::of(&found, operand, word));
        let (inputs, outputs) = operation::inputs_and_outputs(&found, operation, operand);
        Instruction {
            flow,
            operation,
            operand,
            inputs,
            outputs: match flow {
                Flow::Call(_) => CALL_CLOBBERS,
                Flow::SystemCall => 1 << CONVENTION.result,
                _ => outputs,
            },
            advances: found.operands.iter().find_map(advance).map(|(base, _)| base),
            effects: effects::of(&found, address, operand).unwrap_or_default(),
            increment: operation::increment(&found).filter(|_| operation == Operation::Increment),
            condition: operation::condition(&found),
            ..unknown
        }
    })
}

/// A stub finds the slot's page with `adrp`, and loads from there.
pub fn stub_slot(code: Code) -> Option<u64> {
    let page = instructions(code).find_map(|it| it.sets().filter(|it| it.1.base == Some(IMAGE)))?.1;
    let load = instructions(code).find_map(|it| it.operand)?.address;
    Some(page.displacement.wrapping_add(load.displacement) as u64)
}

fn flow(found: &a64::Instruction, address: u64) -> Flow {
    use Opcode::*;
    let target = found.operands.iter().find_map(|argument| match argument {
        Argument::PCOffset(offset) => Some(address.wrapping_add_signed(*offset)),
        _ => None,
    });
    let indirect = register(&found.operands[0]).map_or(Target::Unknown, Target::Register);
    match (found.opcode, target) {
        (B, Some(target)) => Flow::Jump(Target::Address(target)),
        (BL, Some(target)) => Flow::Call(Target::Address(target)),
        (Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ, Some(target)) => Flow::Branch(target),
        (BR | BRAA | BRAAZ | BRAB | BRABZ, _) => Flow::Jump(indirect),
        (BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ, _) => Flow::Call(indirect),
        (RET | RETAA | RETAB | RETAASPPC | RETABSPPC | RETAASPPCR | RETABSPPCR, _) => Flow::Return,
        (SVC, _) => Flow::SystemCall,
        (BRK | UDF, _) => Flow::Stop,
        _ => Flow::Next,
    }
}

fn register(argument: &Argument) -> Option<Register> {
    match *argument {
        Argument::Register(_, number) if number != ZERO => Some(number as u8),
        Argument::RegisterOrSP(_, number) => Some(number as u8),
        _ => None,
    }
}

/// The register that an address moves on, and its new value.
fn advance(argument: &Argument) -> Option<(Register, Formula)> {
    match *argument {
        Argument::RegPreIndex(base, offset, true) | Argument::RegPostIndex(base, offset) => {
            Some((base as u8, Formula::of(base as u8, offset.into())))
        }
        Argument::RegPostIndexReg(base, step) => {
            Some((base as u8, Formula::of(base as u8, 0).plus(step as u8, 1)))
        }
        _ => None,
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
    let from = |base: u16| Formula { ignored_bits: TAG_BITS, ..Formula::of(base as u8, 0) };
    Some(match *argument {
        Argument::RegPreIndex(base, offset, _) => {
            Formula { displacement: offset.into(), ..from(base) }
        }
        Argument::RegPostIndex(base, _) | Argument::RegPostIndexReg(base, _) => from(base),
        Argument::RegRegOffset(base, index, _, style, shift) => {
            let extension = match style {
                ShiftStyle::UXTW => Extension::Unsigned32,
                ShiftStyle::SXTW => Extension::Signed32,
                _ => Extension::Whole,
            };
            let index = (index != ZERO).then_some(index as u8);
            Formula { index, extension, scale: 1 << (shift % 64), ..from(base) }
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
