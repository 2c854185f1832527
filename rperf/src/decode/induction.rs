//! A loop's induction variable, from which two samples tell how many rounds ran between them.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::graph::{Graph, Node};
use super::instruction::{Instruction, registers_in};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Induction {
    /// The address at which the loop is entered.
    pub header: u64,
    /// The instructions that use memory in every round.
    pub accesses: Vec<u64>,
    register: u8,
    step: i32,
    /// A bit for each register that the loop uses and leaves alone, such as its bound.
    invariants: u64,
}

/// How far a thread had come in a loop.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    value: u32,
    invariants_hash: u64,
}

impl Induction {
    /// That of the innermost loop around `here`, if it keeps one in a register.
    pub(super) fn at(graph: &Graph, here: Node) -> Option<Self> {
        let innermost = graph.loops_around(here).into_iter().next()?;
        let header = innermost.headers[0];
        let body = innermost.nodes().map(|node| Some((node, graph.instruction(node)?)));
        let body: Vec<_> = body.collect::<Option<_>>()?;
        let is_in_every_round = |node: Node| {
            node == header
                || !graph.leads(header, header, |it| it != node && innermost.contains(it))
        };
        let (register, step) = body.iter().find_map(|(node, it)| {
            let step = it.increment.filter(|_| it.operand.is_none())? as i32;
            let register = registers_in(it.inputs & it.outputs).next()?;
            let writers = body.iter().filter(|(_, other)| other.changes() >> register & 1 == 1);
            (step != 0 && writers.count() == 1 && is_in_every_round(*node))
                .then_some((register, step))
        })?;
        let union = |of: fn(&Instruction) -> u64| body.iter().fold(0, |all, (_, it)| all | of(it));
        let accesses =
            body.iter().filter(|(node, it)| it.operand.is_some() && is_in_every_round(*node));
        Some(Self {
            header: graph.address(header),
            accesses: accesses.map(|(node, _)| graph.address(*node)).collect(),
            register,
            step,
            invariants: union(|it| it.inputs) & !union(Instruction::changes),
        })
    }

    pub fn progress(&self, registers: &[u64]) -> Progress {
        let word = |register: u8| registers[usize::from(register)];
        let mix = |hash: u64, register| FxBuildHasher.hash_one((hash, word(register)));
        Progress {
            value: word(self.register) as u32,
            invariants_hash: registers_in(self.invariants).fold(0, mix),
        }
    }

    /// `None` if the loop has plainly been started again in between.
    pub fn rounds(&self, from: Progress, to: Progress) -> Option<u64> {
        let rounds = (to.value.wrapping_sub(from.value) as i32).checked_div(self.step)?;
        (rounds > 0 && from.invariants_hash == to.invariants_hash).then_some(rounds as u64)
    }
}

#[cfg(test)]
mod tests {
    use crate::decode::Loops;
    use crate::decode::snippets::builds;

    #[test]
    fn a_counted_loop_tells_its_rounds_until_its_bound_changes() {
        for build in builds().iter().filter(|build| build.command.contains("-O2")) {
            let found = |name| {
                let (code, mut ips) = (build.code(name), build.instructions(name).into_iter());
                ips.find_map(|ip| Loops::around(ip, code, build.architecture).induction)
            };
            assert_eq!(found("wait_for_flag"), None, "{}", build.command);
            let counted = found("store_rounds").expect(build.command);
            assert_eq!(counted.accesses.len(), 1, "{}", build.command);
            let after = |rounds: i64, others: u64| {
                let mut registers = vec![others; build.architecture.register_words()];
                registers[usize::from(counted.register)] =
                    (rounds * i64::from(counted.step)) as u64;
                counted.progress(&registers)
            };
            assert_eq!(counted.rounds(after(5, 0), after(905, 0)), Some(900));
            assert_eq!(counted.rounds(after(905, 0), after(5, 0)), None);
            assert_eq!(counted.rounds(after(5, 0), after(905, 1)), None);
        }
    }
}
