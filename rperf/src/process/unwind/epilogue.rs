//! Leaves x86-64 code that has neither an unwind table nor a frame pointer, as musl has not, by
//! following its instructions to a `ret` and adding up what they do to the stack pointer.

use std::collections::VecDeque;
use std::rc::Rc;

use framehop::UnwindRegsNative;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::process::Code;
use crate::process::Processes;

const MOST_INSTRUCTIONS: usize = 2048;
const MOST_EPILOGUES: usize = 4;
const LONGEST_INSTRUCTION: u64 = 15;
/// Code is read this much at a time.
const BLOCK_BYTES: u64 = 4096;

/// A place on the stack, by the registers as they were when the walk began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct StackSlot {
    from_frame_pointer: bool,
    distance: i64,
}

/// What a `ret` would find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epilogue {
    top: StackSlot,
    saved_frame_pointer: Option<StackSlot>,
}

impl Epilogue {
    const START: Self = Self {
        top: StackSlot { from_frame_pointer: false, distance: 0 },
        saved_frame_pointer: None,
    };

    /// `None` if the instruction sets the stack pointer to something unknown.
    fn after(mut self, found: &Instruction) -> Option<Self> {
        let in_frame = |distance| StackSlot { from_frame_pointer: true, distance };
        let is_constant =
            matches!(found.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
        let moved = match (found.mnemonic(), found.op0_register()) {
            (Mnemonic::Push, _) => -8,
            (Mnemonic::Pop, Register::RBP) => {
                self.saved_frame_pointer = Some(self.top);
                8
            }
            (Mnemonic::Pop, _) => 8,
            (Mnemonic::Leave, _) => {
                (self.top, self.saved_frame_pointer) = (in_frame(0), Some(in_frame(0)));
                8
            }
            (Mnemonic::Add, Register::RSP) if is_constant => found.immediate(1) as i64,
            (Mnemonic::Sub, Register::RSP) if is_constant => -(found.immediate(1) as i64),
            (Mnemonic::Mov, Register::RSP) if found.op1_register() == Register::RBP => {
                self.top = in_frame(0);
                0
            }
            (Mnemonic::Lea, Register::RSP) if found.memory_base() == Register::RBP => {
                self.top = in_frame(0);
                found.memory_displacement64() as i64
            }
            (_, Register::RSP) => return None,
            _ => 0,
        };
        self.top.distance = self.top.distance.checked_add(moved)?;
        Some(self)
    }
}

/// The nearest ways out from `start`. There can be several, since what follows a call that never
/// returns is another function. `fetch` gives the instruction at an address.
fn epilogues(start: u64, mut fetch: impl FnMut(u64) -> Option<Instruction>) -> Vec<Epilogue> {
    let (mut ahead, mut seen) = (VecDeque::from([(start, Epilogue::START)]), FxHashSet::default());
    let mut found = Vec::new();
    while let Some((address, state)) = ahead.pop_front()
        && seen.len() < MOST_INSTRUCTIONS
        && found.len() < MOST_EPILOGUES
    {
        let Some(instruction) = seen.insert(address).then(|| fetch(address)).flatten() else {
            continue;
        };
        let Some(state) = state.after(&instruction) else { continue };
        let (next, far) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            FlowControl::Return if !found.contains(&state) => found.push(state),
            FlowControl::UnconditionalBranch => ahead.push_back((far, state)),
            FlowControl::ConditionalBranch => ahead.extend([(next, state), (far, state)]),
            FlowControl::Next if instruction.mnemonic() == Mnemonic::Hlt => {}
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => {
                ahead.push_back((next, state))
            }
            _ => {}
        }
    }
    found
}

impl Processes {
    /// The caller, if a way out of the function returns to just after a call instruction.
    pub(super) fn step_by_epilogue(
        &mut self,
        process: (u32, u64),
        code: Code,
        is_leaf: bool,
        registers: &mut UnwindRegsNative,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<Code> {
        let (sp, fp) = (registers.sp(), registers.bp());
        let address_of = |place: StackSlot| {
            (if place.from_frame_pointer { fp } else { sp }).wrapping_add_signed(place.distance)
        };
        self.epilogues(code.offset_by((!is_leaf).into()))?.iter().find_map(|epilogue| {
            let top = Some(address_of(epilogue.top)).filter(|top| *top >= sp)?;
            let returns_to = read(top)?;
            let caller = self.call_before(process, returns_to)?;
            self.called_by(caller)?;
            let saved = epilogue.saved_frame_pointer.and_then(|place| read(address_of(place)));
            *registers =
                UnwindRegsNative::new(returns_to, top.wrapping_add(8), saved.unwrap_or(fp));
            Some(caller)
        })
    }

    fn epilogues(&mut self, code: Code) -> Option<Rc<[Epilogue]>> {
        let Code::File { binary, offset } = code else { return None };
        if !self.unwind_cache.epilogues.contains(&code) {
            let mut blocks = FxHashMap::default();
            let fetch = |offset: u64| {
                let start = offset & !(BLOCK_BYTES - 1);
                let block = Code::File { binary, offset: start };
                let read = || self.code_bytes(block, BLOCK_BYTES + LONGEST_INSTRUCTION);
                let bytes = blocks.entry(start).or_insert_with(read).as_ref()?;
                let bytes = bytes.get((offset - start) as usize..)?;
                Some(Decoder::with_ip(64, bytes, offset, DecoderOptions::NONE).decode())
            };
            let found = epilogues(offset, fetch).into();
            self.unwind_cache.epilogues.put(code, found);
        }
        self.unwind_cache.epilogues.get(&code).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ways_out(code: &[u8]) -> Vec<Epilogue> {
        epilogues(0, |address| {
            let rest = code.get(address as usize..)?;
            Some(Decoder::with_ip(64, rest, address, DecoderOptions::NONE).decode())
        })
    }

    #[test]
    fn the_way_out_is_found_past_loops_and_system_calls() {
        let on_stack = |distance| StackSlot { from_frame_pointer: false, distance };
        // again: syscall; jne again; add rsp, 24; pop rbx; pop rbp; ret
        assert_eq!(
            ways_out(&[0x0f, 0x05, 0x75, 0xfc, 0x48, 0x83, 0xc4, 0x18, 0x5b, 0x5d, 0xc3]),
            [Epilogue { top: on_stack(40), saved_frame_pointer: Some(on_stack(32)) }]
        );
        // leave; ret
        assert_eq!(
            ways_out(&[0xc9, 0xc3])[0].top,
            StackSlot { from_frame_pointer: true, distance: 8 }
        );
        // mov rsp, rax; ret
        assert_eq!(ways_out(&[0x48, 0x89, 0xc4, 0xc3]), []);
        // for ever: jmp for ever
        assert_eq!(ways_out(&[0xeb, 0xfe]), []);
    }
}
