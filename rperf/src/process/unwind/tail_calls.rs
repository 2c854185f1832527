//! Puts back the functions that ended in a jump, and so left no frame. An unlock is often the
//! last thing that a function does, and its caller would get the blame.

use std::ops::Range;
use std::rc::Rc;

use crate::decode::{Flow, Target};
use crate::process::Code;
use crate::process::Processes;
use crate::process::binary::Binary;

const LONGEST_CHAIN: usize = 4;

struct Jump {
    from: u64,
    to: Target,
    is_conditional: bool,
}

impl Processes {
    /// The functions, leaf first, that the call at `caller` passed through to reach `callee`.
    pub(super) fn tail_callers(
        &mut self,
        callee: Code,
        caller: Code,
        is_library: fn(&str) -> bool,
    ) -> Rc<[Code]> {
        if let Some(known) = self.unwind_cache.tail_callers.get(&(callee, caller)) {
            return known.clone();
        }
        let mut uncertain = None;
        let found: Rc<[Code]> =
            self.trace_jumps(callee, caller, is_library, &mut uncertain).unwrap_or_default().into();
        self.uncertain_exits.extend(uncertain);
        self.unwind_cache.tail_callers.insert((callee, caller), found.clone());
        found
    }

    /// A function with several likely exits is given by its start, and listed in `uncertain`.
    fn trace_jumps(
        &self,
        callee: Code,
        caller: Code,
        is_library: fn(&str) -> bool,
        uncertain: &mut Option<(Code, Vec<Code>)>,
    ) -> Option<Vec<Code>> {
        let Code::File { binary: id, .. } = caller else { return None };
        let binary = &self.binaries[id];
        if is_library(&binary.name) {
            return None;
        }
        let known = self.described(caller)?;
        let code_at = |address: u64| caller.offset_by(address.wrapping_sub(known) as i64);
        let is_beside = matches!(callee, Code::File { binary, .. } if binary == id);
        let inside = self.described(callee).filter(|_| is_beside);
        let goal = inside.and_then(|address| binary.function_bounds(address));
        let is_goal =
            |to| goal.as_ref().zip(binary.resolve(to)).is_some_and(|(goal, to)| goal.contains(&to));

        let (mut passed, mut next) = (Vec::new(), self.called_by(caller)?);
        while passed.len() < LONGEST_CHAIN
            && !is_goal(next)
            && let Some(function) = function_entered(binary, next)
            && let Some(flows) = binary.flows(&function)
        {
            let mut exits = Vec::from_iter(flows.into_iter().filter_map(jump));
            exits.retain(|jump| match jump.to {
                Target::Address(to) => !function.contains(&to),
                _ => true,
            });
            if inside.is_some_and(|address| is_cold_part(binary, address))
                && exits.iter().any(|jump| is_goal(jump.to))
            {
                break;
            }
            exits
                .retain(|jump| !matches!(jump.to, Target::Address(to) if is_cold_part(binary, to)));
            // From the likeliest kind of exit on. A jump through a register is mostly a `switch`.
            let kinds: [&dyn Fn(&Jump) -> bool; 3] = [
                &|jump| is_goal(jump.to),
                &|jump| {
                    !jump.is_conditional && matches!(jump.to, Target::Address(_) | Target::Slot(_))
                },
                &|_| true,
            ];
            let of_kind = |kind: &dyn Fn(&Jump) -> bool| {
                Vec::from_iter(exits.iter().filter(|jump| kind(jump)))
            };
            let at;
            (at, next) = match kinds.map(of_kind).iter().find(|exits| !exits.is_empty()) {
                Some(exits) if exits.len() == 1 => (exits[0].from, exits[0].to),
                Some(exits) => {
                    let exits = exits.iter().map(|jump| code_at(jump.from)).collect();
                    *uncertain = Some((code_at(function.start), exits));
                    (function.start, Target::Unknown)
                }
                None => break,
            };
            passed.push(code_at(at));
        }
        passed.reverse();
        Some(passed)
    }
}

fn jump((from, flow): (u64, Flow)) -> Option<Jump> {
    Some(Jump { from, to: flow.jump()?, is_conditional: matches!(flow, Flow::Branch(_)) })
}

/// The binary's own function that starts at `target`. A stub for another file's is none.
fn function_entered(binary: &Binary, target: Target) -> Option<Range<u64>> {
    let start = binary.resolve(target)?;
    let function = binary.unwind_table()?.function_bounds(start)?;
    (function.start == start && !binary.elf()?.is_stub(start)).then_some(function)
}

/// A compiler moves a function's rare paths away. They are entered by a jump, but share its frame.
fn is_cold_part(binary: &Binary, address: u64) -> bool {
    let symbol = binary.symbols().function_at(address);
    symbol.is_some_and(|symbol| String::from_utf8_lossy(symbol.name).contains(".cold"))
}
