//! What an A64 instruction computes.

use yaxpeax_arm::armv8::a64::{self, Opcode, Operand as Argument, SizeCode};

use super::{PSTATE, ZERO, is_store_exclusive};
use crate::decode::condition::Condition;
use crate::decode::instruction::{Operand, Operation};

const FLAGS: u64 = 1 << PSTATE;
const ZERO_FLAG: u64 = 1 << 30;
const NOP: u32 = 0xd503_201f;
const WFE: u32 = 0xd503_205f;
const YIELD: u32 = 0xd503_203f;
/// Bits that mark a floating-point or vector instruction: 26 and 27.
const VECTOR: u32 = 0b11 << 26;

pub fn inputs_and_outputs(
    found: &a64::Instruction,
    operation: Operation,
    operand: Option<Operand>,
) -> (u64, u64) {
    use Opcode::*;
    let [first, second, third, fourth] = found.operands.map(registers);
    let (inputs, outputs) = match (operation, operand) {
        (Operation::CompareAndSwap, _) => (second, first),
        (Operation::StoreExclusive, _) => (second | third, first),
        _ if operation.is_atomic() => (first, second),
        (_, Some(operand)) if operand.reads => (0, first | second),
        (Operation::Jump | Operation::Call, _) | (_, Some(_)) => (first | second, 0),
        _ if matches!(found.opcode, CCMP | CCMN) => (first | second, 0),
        _ if matches!(found.opcode, MOVK | BFM) => (first | second, first),
        _ => (second | third | fourth, first),
    };
    let reads_flags = matches!(found.opcode, Bcc(_) | BCcc(_) | ADC | ADCS | SBC | SBCS)
        || found.operands.iter().any(|it| matches!(it, Argument::ConditionCode(_)));
    let sets_flags = matches!(
        found.opcode,
        ADDS | SUBS | ANDS | BICS | ADCS | SBCS | CCMP | CCMN | FCMP | FCMPE
    );
    (inputs | if reads_flags { FLAGS } else { 0 }, outputs | if sets_flags { FLAGS } else { 0 })
}

/// The integer registers that an argument names, other than in an address.
fn registers(argument: Argument) -> u64 {
    match argument {
        Argument::Register(_, ZERO) | Argument::RegShift(.., ZERO) => 0,
        Argument::Register(_, register)
        | Argument::RegisterOrSP(_, register)
        | Argument::RegShift(.., register) => 1 << register,
        Argument::RegisterPair(_, first) => 0b11 << first,
        _ => 0,
    }
}

#[rustfmt::skip]
pub fn of(found: &a64::Instruction, operand: Option<Operand>, word: u32) -> Operation {
    use Opcode::*;
    let [first, second, third, _] = found.operands.map(registers);
    match (found.opcode, operand) {
        _ if word & VECTOR == VECTOR => Operation::Untracked,
        _ if word == NOP => Operation::Padding,
        _ if word == WFE || word == YIELD => Operation::Pause,
        (ISB | SB, _) => Operation::Pause,
        (HINT | DMB(_) | DSB(_) | CLREX | PRFM | PRFUM, _) => Operation::Nothing,
        (SWP(_) | SWPB(_) | SWPH(_) | LDSET(_) | LDSETB(_) | LDSETH(_), _) => Operation::Swap,
        (CAS(_) | CASB(_) | CASH(_) | CASP(_), _) => Operation::CompareAndSwap,
        _ if is_store_exclusive(found.opcode) => Operation::StoreExclusive,
        (_, Some(operand)) if operand.reads && operand.writes => Operation::FetchAndUpdate,
        (_, Some(_)) | (MOVZ | MOVN | MOVK | ADR | ADRP, _) => Operation::Copy,
        (ORR, _) if second == 0 => Operation::Copy,
        (MRS, _) => Operation::Clock,
        (CCMP | CCMN, _) => Operation::Compare,
        (ADDS | SUBS | ANDS, _) if first == 0 => Operation::Compare,
        (ADD | ADDS | SUB | SUBS, _) if third == 0 => Operation::Increment,
        (ADD | ADDS | SUB | SUBS, _) if second != third => Operation::Add,
        _ => Operation::Compute,
    }
}

pub fn increment(found: &a64::Instruction) -> Option<i64> {
    let amount = match found.operands[2] {
        Argument::Immediate(amount) => i64::from(amount),
        Argument::ImmShift(amount, shift) => i64::from(amount) << shift,
        _ => return None,
    };
    Some(if matches!(found.opcode, Opcode::SUB | Opcode::SUBS) { -amount } else { amount })
}

pub fn condition(found: &a64::Instruction) -> Option<Condition> {
    use Opcode::*;
    let zero = |argument| match argument {
        Argument::Register(size, register) | Argument::RegisterOrSP(size, register) => {
            let mask = if size == SizeCode::X { u64::MAX } else { u32::MAX.into() };
            (register != ZERO).then(|| Condition::clear(register as u8, mask))
        }
        _ => None,
    };
    let [first, second, third, _] = found.operands;
    let is_negated = matches!(found.opcode, CBNZ | TBNZ | Bcc(0));
    let condition = match (found.opcode, second, third) {
        // `b.eq` and `b.ne`.
        (Bcc(0 | 1), ..) => Condition::clear(PSTATE as u8, ZERO_FLAG),
        (CBZ | CBNZ, ..) => zero(first)?,
        (TBZ | TBNZ, Argument::Imm16(bit), _) => Condition { mask: 1 << bit, ..zero(first)? },
        (SUBS, _, Argument::Immediate(value)) => {
            Condition { constant: value.into(), ..zero(second)? }
        }
        (SUBS, _, Argument::ImmShift(value, shift)) => {
            Condition { constant: u64::from(value) << shift, ..zero(second)? }
        }
        (SUBS, _, Argument::RegShift(_, 0, _, right)) if right != ZERO => {
            Condition { right: Some(right as u8), ..zero(second)? }
        }
        _ => return None,
    };
    Some(condition.negated_if(is_negated))
}
