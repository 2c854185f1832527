//! Where a binary's calls lead: to its own functions, or to those that it imports.

use std::ops::Range;

use super::binary::Binary;
use super::demangle::demangle;
use super::{Code, Processes};
use crate::decode::{self, Architecture, Flow, Target};

const LONGEST_STUB: u64 = 16;
const LARGEST_FUNCTION: u64 = 1 << 16;

/// What a function does besides its own work.
pub struct Callees {
    /// Of each call, and each jump out of the function. `None` where it is not known.
    pub names: Vec<Option<String>>,
    /// Whether it jumps back to an earlier instruction of its own.
    pub has_loop: bool,
}

impl Binary {
    /// The address and flow of each instruction of a function.
    pub fn flows(&self, function: &Range<u64>) -> Option<Vec<(u64, Flow)>> {
        let elf = self
            .elf()
            .filter(|_| function.end.saturating_sub(function.start) <= LARGEST_FUNCTION)?;
        Some(
            elf.architecture?
                .outline(decode::Code { start: function.start, bytes: &elf.code(function)? }),
        )
    }

    /// The name of the function that the loader finds for `target`, a stub or a slot of the GOT.
    pub fn import_called(&self, target: Target) -> Option<String> {
        let slot = match target {
            Target::Slot(slot) => slot,
            Target::Address(stub) => {
                let elf = self.elf().filter(|elf| elf.is_stub(stub))?;
                let bytes = &elf.code(&(stub..stub.checked_add(LONGEST_STUB)?))?;
                elf.architecture?.stub_slot(decode::Code { start: stub, bytes })?
            }
            Target::Register(_) | Target::Unknown => return None,
        };
        self.slots().import_in(slot).map(demangle)
    }

    /// The address in this binary that `target` leads to, which may be a stub's.
    pub fn resolve(&self, target: Target) -> Option<u64> {
        match target {
            Target::Address(address) => Some(address),
            Target::Slot(slot) => self.slots().pointer_in(slot),
            Target::Register(_) | Target::Unknown => None,
        }
    }

    pub fn callees(&self, function: Range<u64>) -> Option<Callees> {
        let mut callees = Callees { names: Vec::new(), has_loop: false };
        for (address, flow) in self.flows(&function)? {
            match (flow, flow.jump()) {
                (_, Some(Target::Address(to))) if function.contains(&to) => {
                    callees.has_loop |= to <= address;
                }
                (Flow::Call(target), _) | (_, Some(target)) => {
                    let own =
                        || Some(demangle(self.symbols().function_at(self.resolve(target)?)?.name));
                    callees.names.push(self.import_called(target).or_else(own));
                }
                _ => {}
            }
        }
        Some(callees)
    }
}

impl Processes {
    /// Where the call instruction that ends with the byte `call` leads, in its file's addresses.
    pub(super) fn called_by(&self, call: Code) -> Option<Target> {
        let Code::File { binary, offset } = call else { return None };
        let elf = self.binaries[binary].elf()?;
        let end = elf.code_address(offset)?.wrapping_add(1);
        let start = call.offset_by(1 - Architecture::LONGEST_CALL as i64);
        elf.architecture?.call_ending(&self.code_bytes(start, Architecture::LONGEST_CALL)?, end)
    }

    /// The imported function that a caller's frame called, or that a tail caller's jumped to.
    pub fn library_call(&self, frame: Code) -> Option<String> {
        let Code::File { binary, offset } = frame else { return None };
        let binary = &self.binaries[binary];
        let jumped = || {
            let (elf, bytes) =
                (binary.elf()?, &self.code_bytes(frame, Architecture::LONGEST_CALL)?);
            let code = decode::Code { start: elf.code_address(offset)?, bytes };
            elf.architecture?.outline(code).first()?.1.jump()
        };
        let imported = |target| binary.import_called(target);
        self.called_by(frame).and_then(imported).or_else(|| imported(jumped()?))
    }

    /// Whether a caller's frame called through a function pointer or a vtable.
    pub fn is_indirect_call(&self, frame: Code) -> bool {
        matches!(self.called_by(frame), Some(Target::Register(_) | Target::Unknown))
    }
}
