//! Which accesses can be worked out from the registers of a thread that was stopped at an address.

use super::instruction::{Flow, Instruction, Operand};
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
        let describe = |address| architecture.describe(code.from(address)?);
        let step = |(ip, operand)| Step::at(ip, operand, code, architecture);
        Self {
            previous: previous(ip, code, architecture).map(|(it, doubt)| (step(it), doubt)),
            upcoming: upcoming(ip, describe).map(|access| access.map(step)),
        }
    }
}

impl Step {
    pub(super) fn at(ip: u64, operand: Operand, code: Code, architecture: Architecture) -> Self {
        let effect = || architecture.effect(code.from(ip)?);
        let is_atomic = operand.writes && effect().is_some_and(|it| it.operation.is_atomic());
        Self { ip, operand, is_atomic }
    }
}

fn previous(ip: u64, code: Code, architecture: Architecture) -> Option<((u64, Operand), Doubt)> {
    let (outline, here) = architecture.outline_around(ip, code)?;
    let back = |steps: usize| {
        let found = architecture.describe(code.from(outline[here.checked_sub(steps)?].0)?)?;
        (found.flow == Flow::Next).then_some(found)
    };
    let last_jump_to = |target: u64| {
        let leads_there = |flow| [Flow::Jump(target), Flow::Branch(target)].contains(flow);
        outline.iter().rfind(|(_, flow)| leads_there(flow)).map(|(address, _)| *address)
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
    let operand = Operand { address: address.unwrap_or(operand.address), ..operand };
    Some(((last.address, operand), doubt))
}

fn upcoming(ip: u64, describe: impl Fn(u64) -> Option<Instruction>) -> [Option<(u64, Operand)>; 2] {
    let mut path: Vec<Instruction> = Vec::with_capacity(INSTRUCTIONS_AHEAD);
    let mut next = Some(ip);
    while let Some(instruction) = next.and_then(&describe) {
        if path.len() == INSTRUCTIONS_AHEAD || path.contains(&instruction) {
            break;
        }
        path.push(instruction);
        next = match instruction.flow {
            Flow::Next => instruction.address.checked_add(instruction.length.into()),
            Flow::Jump(target) => Some(target),
            Flow::Branch(_) | Flow::Call | Flow::Elsewhere => None,
        };
    }
    let mut steps = path.iter().enumerate().filter_map(|(index, instruction)| {
        let operand = instruction.operand?;
        let mut earlier = path[..index].iter().rev();
        let address = earlier.try_fold(operand.address, |address, by| address.before(by))?;
        Some((instruction.address, Operand { address, ..operand }))
    });
    [steps.next(), steps.next()]
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
