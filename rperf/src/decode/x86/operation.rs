//! What an x86 instruction computes.

use iced_x86::{ConditionCode, Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};

use super::{FLAGS, mask, word};
use crate::decode::condition::Condition;
use crate::decode::instruction::Operation;

const ZERO_FLAG: u64 = 1 << 6;

pub fn inputs(
    found: &Instruction,
    info: &InstructionInfo,
    operation: Operation,
    has_operand: bool,
) -> u64 {
    let read = info.used_registers().iter().filter(|it| it.access() != OpAccess::Write);
    let read = mask(read.map(|it| it.register()));
    let inputs = match operation {
        Operation::CompareAndSwap => mask([found.op1_register()]),
        _ if found.mnemonic() == Mnemonic::Lea => read,
        _ => {
            let named = mask((0..found.op_count()).map(|index| found.op_register(index)));
            let is_load = matches!(operation, Operation::Copy | Operation::Untracked)
                && found.op0_kind() == OpKind::Register
                && has_operand;
            let address = mask([found.memory_base(), found.memory_index()]);
            read & !(if is_load { address } else { address & !named })
        }
    };
    inputs | u64::from(found.rflags_read() != 0) << FLAGS
}

pub fn of(found: &Instruction, info: &InstructionInfo) -> Operation {
    use Mnemonic::*;
    let has_memory = found.op_kinds().any(|kind| kind == OpKind::Memory);
    let mut used = info.used_registers().iter().map(|it| it.register());
    let is_untracked =
        found.is_stack_instruction() || used.any(|it| !it.is_gpr() && !it.is_segment_register());
    match found.mnemonic() {
        _ if is_untracked => Operation::Untracked,
        Pause | Tpause | Umwait | Mwaitx => Operation::Pause,
        Nop => Operation::Padding,
        Endbr32 | Endbr64 | Lfence | Mfence | Sfence | Umonitor | Monitorx => Operation::Nothing,
        Xchg if has_memory => Operation::Swap,
        Bts | Btr if found.has_lock_prefix() => Operation::Swap,
        Cmpxchg | Cmpxchg8b | Cmpxchg16b => Operation::CompareAndSwap,
        _ if found.has_lock_prefix() => Operation::FetchAndUpdate,
        Movsb | Movsw | Movsd | Movsq if found.has_rep_prefix() => Operation::BlockCopy,
        _ if found.is_string_instruction() => Operation::Untracked,
        // A thread's own data, whose address is not known.
        _ if matches!(found.segment_prefix(), Register::FS | Register::GS) => Operation::Untracked,
        Mov | Movzx | Movsx | Movsxd | Cdqe | Cwde => Operation::Copy,
        Xor | Sub if !has_memory && found.op0_register() == found.op1_register() => Operation::Copy,
        Cmp | Test | Bt => Operation::Compare,
        Rdtsc | Rdtscp | Rdrand | Rdseed => Operation::Clock,
        Inc | Dec => Operation::Increment,
        Lea if found.is_ip_rel_memory_operand() => Operation::Copy,
        Lea if found.memory_index() == Register::None => Operation::Increment,
        Add | Sub if found.try_immediate(1).is_ok() => Operation::Increment,
        Add | Sub => Operation::Add,
        Lea if found.memory_index_scale() == 1 => Operation::Add,
        _ => Operation::Compute,
    }
}

pub fn increment(found: &Instruction) -> Option<i64> {
    match found.mnemonic() {
        Mnemonic::Inc => Some(1),
        Mnemonic::Dec => Some(-1),
        Mnemonic::Add => Some(found.try_immediate(1).ok()? as i64),
        Mnemonic::Sub => (found.try_immediate(1).ok()? as i64).checked_neg(),
        _ => Some(found.memory_displacement64() as i64),
    }
}

pub fn condition(found: &Instruction) -> Option<Condition> {
    if found.is_jcc_short_or_near() {
        let not_zero = Condition::clear(FLAGS, ZERO_FLAG);
        return match found.condition_code() {
            ConditionCode::ne => Some(not_zero),
            ConditionCode::e => Some(not_zero.negated_if(true)),
            _ => None,
        };
    }
    let low_bits = |register: Register| {
        let is_high_byte = (Register::AH..=Register::BH).contains(&register);
        word(register).filter(|_| !is_high_byte)
    };
    let left = low_bits(found.op0_register())?;
    let zero = Condition::clear(left, u64::MAX >> (64 - 8 * found.op0_register().size()));
    match (found.mnemonic(), found.try_immediate(1)) {
        (Mnemonic::Test, Ok(bits)) => Some(Condition { mask: zero.mask & bits, ..zero }),
        (Mnemonic::Test, _) => (found.op0_register() == found.op1_register()).then_some(zero),
        (Mnemonic::Cmp, Ok(constant)) => Some(Condition { constant, ..zero }),
        (Mnemonic::Cmp, _) => {
            Some(Condition { right: Some(low_bits(found.op1_register())?), ..zero })
        }
        _ => None,
    }
}
