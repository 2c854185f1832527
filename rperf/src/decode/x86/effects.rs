//! The x86 instructions that compilers move pointers and scale indexes with.

use iced_x86::{Instruction as Decoded, Mnemonic, OpKind};

use super::{FP, SP, formula};
use crate::decode::formula::Formula;
use crate::decode::instruction::{Effect, Operand, REALIGNMENT, SCRATCH};

pub fn of(found: &Decoded, operand: Option<Operand>) -> Option<Vec<Effect>> {
    use Effect::{Load, Set, Store};
    let register = |operand| {
        let register = found.op_register(operand);
        super::word(register)
            .filter(|_| found.op_kind(operand) == OpKind::Register && register.size() >= 4)
    };
    let word = |operand| register(operand).filter(|_| found.op_register(operand).is_gpr64());
    let constant = |operand| found.try_immediate(operand).ok().map(|value| value as i64);
    let memory = operand.map(|operand| operand.address);
    let moved = Formula::of(SP, found.stack_pointer_increment().into());
    let top = Formula::of(SP, 0);
    let sign = if found.mnemonic() == Mnemonic::Sub { -1 } else { 1 };
    Some(match (found.mnemonic(), register(0)) {
        (Mnemonic::Push, _) => {
            vec![Set(SP, moved), Store { to: top, size: 8, word: word(0) }]
        }
        (Mnemonic::Pop, Some(to)) => vec![Load(to, top), Set(SP, moved)],
        (Mnemonic::Leave, _) => vec![Set(SP, Formula::of(FP, 8))],
        (Mnemonic::Mov, None) => vec![Store { to: memory?, size: 8, word: Some(word(1)?) }],
        (Mnemonic::Mov, Some(to)) => vec![match (word(1), constant(1)) {
            (Some(from), _) => Set(to, Formula::of(from, 0)),
            (_, Some(value)) => Set(to, Formula::constant(value)),
            _ => Load(word(0)?, memory?),
        }],
        (Mnemonic::Lea, Some(to)) if found.memory_base().size() != 4 => {
            let index = (found.memory_index(), found.memory_index_scale());
            let sum = formula(found, found.memory_base(), index, found.memory_displacement64())?;
            vec![Set(to, sum.cut_unless(word(0).is_some()))]
        }
        (Mnemonic::Add | Mnemonic::Sub, Some(to)) => match (register(1), constant(1)) {
            (Some(other), _) => vec![Set(to, Formula::of(to, 0).plus(other, sign))],
            (_, Some(value)) => vec![Set(word(0)?, Formula::of(to, value.wrapping_mul(sign)))],
            _ => {
                vec![Load(SCRATCH, memory?), Set(word(0)?, Formula::of(to, 0).plus(SCRATCH, sign))]
            }
        },
        (Mnemonic::Xor, Some(to)) if register(1) == Some(to) => vec![Set(to, Formula::constant(0))],
        (Mnemonic::Shl, Some(to)) => vec![Set(to, Formula::scaled(to, 1 << (constant(1)? & 63)))],
        (Mnemonic::Imul, Some(to)) => vec![Effect::SetToMultiple(to, constant(2)?.unsigned_abs())],
        (Mnemonic::And, Some(SP)) => vec![Set(SP, Formula::of(SP, REALIGNMENT))],
        (Mnemonic::And, Some(to)) => vec![Effect::mask(to, constant(1)? as u64)],
        _ => return None,
    })
}
