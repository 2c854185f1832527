//! Which accesses can be worked out from the registers of a thread that was stopped at an address.

use super::formula::Formula;
use super::instruction::{Flow, Instruction, Operand, Target};
use super::{Architecture, Code};

/// How much code, on each side of an address, to look through for jumps to it.
pub const REACH: u64 = 768;
const INSTRUCTIONS_AHEAD: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The access just before the address. An interrupt lands after the slow instruction.
    pub previous: Option<(Step, Doubt)>,
    /// The next accesses that the thread is bound to make. They show stores, which hide in the
    /// store buffer and so draw few samples.
    pub upcoming: [Option<Step>; 2],
}

/// An access whose address is in terms of the stopped thread's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub ip: u64,
    pub operand: Operand,
    pub is_atomic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    None,
    /// A jump may have skipped the instruction.
    JumpTarget,
    /// A loop starts here, so the thread has most likely come from its end.
    LoopHead,
    /// The instruction overwrote a register of its own address, so the formula is useless.
    Clobbered,
}

impl Plan {
    pub fn at(ip: u64, code: Code, architecture: Architecture) -> Self {
        Self { previous: previous(ip, code, architecture), upcoming: upcoming(ip, code, architecture) }
    }
}

impl Step {
    /// The access of `instruction`, with its address put in other terms.
    pub(super) fn of(instruction: &Instruction, address: Formula) -> Option<Self> {
        let operand = Operand { address, ..instruction.operand? };
        Some(Self { ip: instruction.address, operand, is_atomic: instruction.operation.is_atomic() })
    }
}

fn previous(ip: u64, code: Code, architecture: Architecture) -> Option<(Step, Doubt)> {
    let (outline, here) = architecture.outline_around(ip, code)?;
    let back = |steps: usize| {
        let found = architecture.instruction_at(outline[here.checked_sub(steps)?].0, code)?;
        (found.flow == Flow::Next).then_some(found)
    };
    let last_jump_to = |target: u64| {
        outline.iter().rfind(|(_, flow)| flow.jump_address() == Some(target)).map(|(address, _)| *address)
    };
    let last = back(1)?;
    let operand = last.operand?;
    let address = Some(operand.address).filter(|address| address.survives(&last)).or_else(|| {
        let setter = back(2).filter(|_| last_jump_to(last.address).is_none())?;
        let earlier = operand.address.before(&setter)?;
        (earlier.survives(&setter) && earlier.survives(&last)).then_some(earlier)
    });
    let doubt = match last_jump_to(ip) {
        _ if address.is_none() => Doubt::Clobbered,
        Some(source) if source >= ip => Doubt::LoopHead,
        Some(_) => Doubt::JumpTarget,
        None => Doubt::None,
    };
    Some((Step::of(&last, address.unwrap_or(operand.address))?, doubt))
}

fn upcoming(ip: u64, code: Code, architecture: Architecture) -> [Option<Step>; 2] {
    let mut path: Vec<Instruction> = Vec::with_capacity(INSTRUCTIONS_AHEAD);
    let mut next = Some(ip);
    while let Some(instruction) = next.and_then(|at| architecture.instruction_at(at, code)) {
        if path.len() == INSTRUCTIONS_AHEAD || path.iter().any(|it| it.address == instruction.address) {
            break;
        }
        next = match instruction.flow {
            Flow::Next => instruction.address.checked_add(instruction.length.into()),
            Flow::Jump(Target::Address(target)) => Some(target),
            _ => None,
        };
        path.push(instruction);
    }
    let mut steps = path.iter().enumerate().filter_map(|(index, instruction)| {
        let operand = instruction.operand?;
        let mut earlier = path[..index].iter().rev();
        let address = earlier.try_fold(operand.address, |address, by| address.before(by))?;
        Step::of(instruction, address)
    });
    [steps.next(), steps.next()]
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
