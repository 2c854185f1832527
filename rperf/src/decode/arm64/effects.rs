//! The A64 instructions that compilers move pointers and scale indexes with.

use yaxpeax_arm::armv8::a64::{
    Instruction as Decoded, Opcode, Operand as Argument, ShiftStyle, SizeCode,
};

use super::{SP, ZERO, advance, register};
use crate::decode::formula::Formula;
use crate::decode::instruction::{Effect, IMAGE, Operand, REALIGNMENT, Register, SCRATCH};

pub fn of(found: &Decoded, address: u64, operand: Option<Operand>) -> Option<Vec<Effect>> {
    operand.map(|operand| transfer(found, operand)).or_else(|| arithmetic(found, address))
}

fn word(argument: &Argument) -> Option<Register> {
    use Argument::{Register, RegisterOrSP};
    register(argument)
        .filter(|_| matches!(argument, Register(SizeCode::X, _) | RegisterOrSP(SizeCode::X, _)))
}

fn transfer(found: &Decoded, operand: Operand) -> Vec<Effect> {
    use Opcode::*;
    // A pair's first load may overwrite a register of the address.
    let mut effects = vec![Effect::Set(SCRATCH, operand.address)];
    effects.extend(Effect::of_operand(Some(operand)));
    for (position, argument) in (0..).zip(&found.operands) {
        let at = Formula::of(SCRATCH, 8 * position);
        effects.extend(match (found.opcode, word(argument)) {
            (STR | STUR | STP | STLR, word @ Some(_)) => {
                Some(Effect::Store { to: at, size: 8, word })
            }
            (LDR | LDUR | LDP | LDAR | LDAPR, Some(to)) => Some(Effect::Load(to, at)),
            _ => advance(argument).map(|(base, value)| Effect::Set(base, value)),
        });
    }
    effects
}

fn arithmetic(found: &Decoded, address: u64) -> Option<Vec<Effect>> {
    use Effect::Set;
    use Opcode::*;
    let [first, second, third, fourth] = &found.operands;
    let (to, from) = (register(first)?, register(second));
    let constant = |argument: &Argument| match *argument {
        Argument::Immediate(value) => Some(i64::from(value)),
        Argument::Imm64(value) => Some(value as i64),
        Argument::ImmShift(value, shift) => Some(i64::from(value) << (shift % 64)),
        _ => None,
    };
    let sign = if matches!(found.opcode, SUB | SUBS) { -1 } else { 1 };
    Some(match (found.opcode, *second, *third) {
        (ADRP, Argument::PCOffset(offset), _) => {
            vec![Set(to, Formula::of(IMAGE, (address & !0xfff).wrapping_add_signed(offset) as i64))]
        }
        (ADR, Argument::PCOffset(offset), _) => {
            vec![Set(to, Formula::of(IMAGE, address.wrapping_add_signed(offset) as i64))]
        }
        (MOVZ, ..) => vec![Set(to, Formula::constant(constant(second)?))],
        (ORR, Argument::Register(SizeCode::X, ZERO), Argument::RegShift(_, 0, _, from))
            if from != ZERO =>
        {
            vec![Set(to, Formula::of(from as u8, 0))]
        }
        (
            _,
            _,
            Argument::RegShift(ShiftStyle::LSR | ShiftStyle::ASR, ..)
            | Argument::RegShift(.., ZERO),
        ) => {
            return None;
        }
        (ADD | ADDS | SUB | SUBS, _, Argument::RegShift(_, shift, _, other)) => {
            vec![Set(to, Formula::of(from?, 0).plus(other as u8, sign << (shift % 64)))]
        }
        (ADD | ADDS | SUB | SUBS, ..) => {
            let sum = Formula::of(from?, constant(third)?.wrapping_mul(sign));
            vec![Set(to, sum.cut_unless(word(first).is_some()))]
        }
        (MADD | SMADDL | UMADDL, ..) => {
            let added = register(fourth).map_or(Formula::default(), |added| Formula::of(added, 0));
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
                31.. => vec![Set(to, Formula::scaled(from?, factor))],
                _ => vec![Effect::SetToMultiple(to, factor as u64)],
            }
        }
        (AND, ..) if to == SP => vec![Set(SP, Formula::of(from?, REALIGNMENT))],
        (AND, ..) => vec![Effect::mask(to, constant(third)? as u64)],
        _ => return None,
    })
}
