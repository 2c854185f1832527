//! Puts back the functions that ended in a jump, and so left no frame. An unlock is often the
//! last thing that a function does, and its caller would get the blame.

use std::ops::Range;
use std::rc::Rc;

use super::jumps::{LONGEST_CALL, call_ending, jumps_in};
use crate::process::Code;
use crate::process::Processes;
use crate::process::binary::Binary;

const LONGEST_CHAIN: usize = 4;
const LARGEST_FUNCTION: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Address(u64),
    /// Wherever the pointer at this address leads.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    Slot(u64),
    Unknown,
}

pub struct Jump {
    pub from: u64,
    pub to: Destination,
    pub is_conditional: bool,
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

    /// Where the call instruction that ends with the byte `call` leads, in its file's addresses.
    pub(super) fn called_by(&self, call: Code) -> Option<Destination> {
        let Code::File { binary, offset } = call else { return None };
        let end = self.binaries[binary].elf()?.code_address(offset)?.wrapping_add(1);
        call_ending(&self.code_bytes(call.offset_by(1 - LONGEST_CALL as i64), LONGEST_CALL)?, end)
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
        let is_goal = |to| {
            goal.as_ref().zip(resolve(binary, to)).is_some_and(|(goal, to)| goal.contains(&to))
        };

        let (mut passed, mut next) = (Vec::new(), self.called_by(caller)?);
        while passed.len() < LONGEST_CHAIN
            && !is_goal(next)
            && let Some(function) = function_entered(binary, next)
        {
            let bytes = self.code_bytes(code_at(function.start), function.end - function.start)?;
            let mut exits = jumps_in(&bytes, function.start);
            exits.retain(|jump| match jump.to {
                Destination::Address(to) => !function.contains(&to),
                _ => true,
            });
            if inside.is_some_and(|address| is_cold_part(binary, address))
                && exits.iter().any(|jump| is_goal(jump.to))
            {
                break;
            }
            exits.retain(
                |jump| !matches!(jump.to, Destination::Address(to) if is_cold_part(binary, to)),
            );
            // From the likeliest kind of exit on. A jump through a register is mostly a `switch`.
            let kinds: [&dyn Fn(&Jump) -> bool; 3] = [
                &|jump| is_goal(jump.to),
                &|jump| !jump.is_conditional && jump.to != Destination::Unknown,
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
                    (function.start, Destination::Unknown)
                }
                None => break,
            };
            passed.push(code_at(at));
        }
        passed.reverse();
        Some(passed)
    }
}

fn resolve(binary: &Binary, destination: Destination) -> Option<u64> {
    match destination {
        Destination::Address(address) => Some(address),
        Destination::Slot(slot) => binary.pointer_in(slot),
        Destination::Unknown => None,
    }
}

/// The binary's own function that starts at `destination`. A stub for another file's is none.
fn function_entered(binary: &Binary, destination: Destination) -> Option<Range<u64>> {
    let start = resolve(binary, destination)?;
    let function = binary.unwind_table()?.function_bounds(start)?;
    let is_own = function.start == start && !binary.elf()?.is_stub(start);
    (is_own && function.end - start <= LARGEST_FUNCTION).then_some(function)
}

/// A compiler moves a function's rare paths away. They are entered by a jump, but share its frame.
fn is_cold_part(binary: &Binary, address: u64) -> bool {
    let symbol = binary.symbols().function_at(address);
    symbol.is_some_and(|symbol| String::from_utf8_lossy(symbol.name).contains(".cold"))
}
