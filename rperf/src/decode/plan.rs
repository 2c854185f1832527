//! Which accesses can be worked out from the registers of a thread that was stopped at an address.

use super::formula::Formula;
use super::instruction::{Flow, Instruction, Operand, Target};
use super::{Architecture, Code};

/// How much code, on each side of an address, to look through for jumps to it.
pub const REACH: u64 = 768;
const INSTRUCTIONS_AHEAD: usize = 8;
const INSTRUCTIONS_GUESSED: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The access just before the address. An interrupt lands after the slow instruction.
    pub previous: Option<(Step, Doubt)>,
    /// The next accesses that the thread is bound to make. They show stores, which hide in the
    /// store buffer and so draw few samples.
    pub upcoming: [Option<Step>; 2],
    /// More reads, which it makes if its loop goes on. Some CPUs take every interrupt of a short
    /// loop at the same few instructions, so its other accesses are never next to a sample.
    pub likely: [Option<(Step, Doubt)>; 2],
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
    /// A register of the address is overwritten between the access and the sample, so the formula is useless.
    Clobbered,
}

impl Plan {
    pub fn at(ip: u64, code: Code, architecture: Architecture) -> Self {
        let path = path_ahead(ip, code, architecture);
        let is_branch = |instruction: &Instruction| matches!(instruction.flow, Flow::Branch(_));
        let certain = path.iter().take(INSTRUCTIONS_AHEAD).take_while(|it| !is_branch(it)).count();
        let mut sure = steps(&path[..certain]).filter(|(_, doubt)| *doubt == Doubt::None);
        let upcoming = [sure.next(), sure.next()].map(|step| step.map(|(step, _)| step));
        let previous = previous(ip, code, architecture);
        let known = upcoming.into_iter().chain([previous.map(|(step, _)| step)]).flatten();
        let mut likely = Vec::from_iter(steps(&path).filter(|(step, _)| {
            let is_new = known.clone().all(|other| other.ip != step.ip);
            // A pointer's slot is worth watching for the access that follows its load.
            is_new
                && !step.operand.writes
                && (step.operand.size == 8 || !step.is_local(architecture))
        }));
        likely.sort_by_key(|(step, _)| step.is_local(architecture));
        Self { previous, upcoming, likely: [0, 1].map(|index| likely.get(index).copied()) }
    }
}

impl Step {
    /// The access of `instruction`, with its address put in other terms.
    pub(super) fn of(instruction: &Instruction, address: Formula) -> Option<Self> {
        let operand = Operand { address, ..instruction.operand? };
        Some(Self {
            ip: instruction.address,
            operand,
            is_atomic: instruction.operation.is_atomic(),
        })
    }

    /// Whether it looks like an access to the function's own frame.
    fn is_local(&self, architecture: Architecture) -> bool {
        let (convention, Formula { base, displacement, .. }) =
            (architecture.convention(), self.operand.address);
        base == Some(convention.stack_pointer)
            || base == Some(convention.frame_pointer) && displacement < 0
    }
}

fn previous(ip: u64, code: Code, architecture: Architecture) -> Option<(Step, Doubt)> {
    let (outline, here) = architecture.outline_around(ip, code)?;
    let back = |steps: usize| {
        let found = architecture.instruction_at(outline[here.checked_sub(steps)?].0, code)?;
        (found.flow == Flow::Next).then_some(found)
    };
    let last_jump_to = |target: u64| {
        outline
            .iter()
            .rfind(|(_, flow)| flow.jump_address() == Some(target))
            .map(|(address, _)| *address)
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

/// What the thread runs next, for as long as each branch is one that goes back.
fn path_ahead(ip: u64, code: Code, architecture: Architecture) -> Vec<Instruction> {
    let (mut path, mut next) = (Vec::<Instruction>::new(), Some(ip));
    while let Some(address) = next.filter(|at| path.iter().all(|it| it.address != *at))
        && path.len() < INSTRUCTIONS_GUESSED
        && let Some(instruction) = architecture.instruction_at(address, code)
    {
        next = match instruction.flow {
            Flow::Next => address.checked_add(instruction.length.into()),
            Flow::Jump(Target::Address(target)) => Some(target),
            Flow::Branch(target) => (target <= address).then_some(target),
            _ => None,
        };
        path.push(instruction);
    }
    path
}

/// The accesses on a path, in terms of the registers at its start where that is possible.
fn steps(path: &[Instruction]) -> impl Iterator<Item = (Step, Doubt)> {
    path.iter().enumerate().filter_map(|(index, instruction)| {
        let own = instruction.operand?.address;
        let address = path[..index].iter().rev().try_fold(own, |address, by| address.before(by));
        let doubt = if address.is_some() { Doubt::None } else { Doubt::Clobbered };
        Some((Step::of(instruction, address.unwrap_or(own))?, doubt))
    })
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
