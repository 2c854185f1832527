//! Turns places in code and data into the words of the source code.

use std::rc::Rc;

use super::dwarf::{DebugInfo, Language, SourceFrame};
use super::fields::Path;
use super::{Origin, Symbols, Variable};
use crate::process::binary::Binary;
use crate::process::demangle::demangle;
use crate::process::{Code, Data, NamedFrame, Region, contained};
use crate::runtimes::native::frames::{
    bare_frame, by_function_start, native_frame, symbol_frame_in,
};
use crate::runtimes::native::library::is_runtime_library;

impl Symbols {
    /// The function at `code`, then those that it is inlined into. Never empty.
    pub fn frames(&mut self, code: Code) -> Rc<[NamedFrame]> {
        if let Some(frames) = self.frames.get(&code) {
            return frames.clone();
        }
        if let Code::Unknown { .. } | Code::Named(_) = code {
            // Not kept, since a JIT compiler makes new addresses without end.
            return self.look_up(code).into();
        }
        // A compiler often copies one exit, and then it does not matter which was taken.
        let exits = self.snapshot.uncertain_exits.get(&code).into_iter().flatten();
        let mut exits = exits.map(|exit| self.look_up(*exit));
        let agreed = exits.next().filter(|first| exits.all(|other| other == *first));
        let frames: Rc<[_]> = agreed.unwrap_or_else(|| self.look_up(code)).into();
        self.frames.insert(code, frames.clone());
        frames
    }

    /// A whole stack's frames. A runtime's shared library is named by its symbol table alone: its
    /// frames are only skipped, so its large debug info need not be read.
    pub fn stack_frames(&mut self, stack: &[Code]) -> Vec<NamedFrame> {
        let named = |code: &Code| {
            let Code::File { binary: id, offset } = *code else {
                return self.frames(*code).to_vec();
            };
            let mut frames = match is_runtime_library(&self.snapshot.binary(id).name) {
                true => vec![symbol_frame_in(self.snapshot.binary(id), offset)],
                false => self.frames(*code).to_vec(),
            };
            if let [named] = &mut frames[..]
                && named.origin() == Origin::Unnamed
                && let Some(start) = by_function_start(self.snapshot.binary(id), offset)
            {
                named.frame.function = start;
            }
            frames
        };
        stack.iter().flat_map(named).collect()
    }

    fn look_up(&self, code: Code) -> Vec<NamedFrame> {
        match code {
            Code::File { binary, offset } => self.go_frames(binary, offset).unwrap_or_else(|| {
                frames_in(self.snapshot.binary(binary), self.debug_info(binary).as_deref(), offset)
            }),
            Code::Kernel(address) => {
                let name = self.kernel().function_at(address).map(|symbol| symbol.name.into());
                vec![bare_frame(name.unwrap_or_else(|| format!("{address:#x}")), Some("[kernel]"))]
            }
            Code::Unknown { space, address } => {
                let generated = self.jits.frame(space, address);
                vec![generated.unwrap_or_else(|| bare_frame(format!("{address:#x}"), None))]
            }
            Code::Named(id) => vec![self.snapshot.named_frame(id).clone()],
        }
    }

    /// The variable that holds a byte, with its field if there is debug info.
    pub fn variable(&self, data: &Data) -> Option<Variable> {
        if data.region == Region::Kernel {
            let symbol = self.kernel().variable_at(data.address)?;
            let offset = data.address - symbol.address;
            return Some(Variable::untyped(symbol.name.into(), symbol.extent, offset));
        }
        let (binary, address) = data.global?;
        variable_in(self.snapshot.binary(binary), self.debug_info(binary).as_deref(), address)
    }
}

fn frames_in(binary: &Binary, debug_info: Option<&DebugInfo>, offset: u64) -> Vec<NamedFrame> {
    let address = binary.elf().and_then(|elf| elf.code_address(offset));
    let mut frames = contained(|| debug_info?.frames(address?)).unwrap_or_default();
    if frames.is_empty() {
        frames.push(SourceFrame { function: None, file: None, line: None });
    }
    // The symbol has the class and namespace, which DWARF leaves out for local functions. But the
    // linker folds equal functions into one, so it may be another function's.
    if let Some(symbol) = address.and_then(|address| binary.symbols().function_at(address))
        && let Some(SourceFrame { function, .. }) = frames.last_mut()
    {
        let name = demangle(symbol.name);
        let is_alias = |known: &String| known.starts_with("__") && known.ends_with(&name);
        if function.as_ref().is_none_or(|known| name.contains(known) || is_alias(known)) {
            *function = Some(name);
        }
    }
    let named = |SourceFrame { function, file, line }| {
        native_frame(binary, offset, function, file.as_deref(), line)
    };
    frames.into_iter().map(named).collect()
}

fn variable_in(binary: &Binary, debug_info: Option<&DebugInfo>, address: u64) -> Option<Variable> {
    let typed = contained(|| {
        let (name, path) = global_in(binary, debug_info?, address)?;
        Some(Variable::typed(name, ".", &path, 0))
    });
    typed.or_else(|| {
        let symbol = binary.symbols().variable_at(address)?;
        let std::ops::Range { start, end } = symbol.addresses;
        Some(Variable::untyped(demangle(symbol.name), end - start, address - start))
    })
}

/// The name of the global that holds a byte, and the way into it.
pub(super) fn global_in<'a>(
    binary: &Binary,
    info: &'a DebugInfo,
    address: u64,
) -> Option<(String, Path<'a>)> {
    // One symbol may stand for several variables, which the compiler merged.
    let symbol = binary.symbols().variable_at(address)?;
    info.globals_in(symbol.addresses.start..=address).find_map(|global| {
        // A C++ symbol has the namespace, class or function that the variable is in.
        let is_cpp = global.type_.language != Language::Rust && symbol.name.starts_with(b"_Z");
        let qualified =
            is_cpp.then(|| demangle(symbol.name)).filter(|it| it.ends_with(&global.name));
        let path = Path::find(info, global.type_, address - global.address)?;
        Some((qualified.unwrap_or(global.name), path))
    })
}
