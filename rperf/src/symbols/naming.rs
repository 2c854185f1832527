//! Turns places in code and data into the words of the source code.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::dwarf::{DebugInfo, SourceFrame};
use super::{Symbols, Variable};
use crate::output::text::file_name;
use crate::process::binary::{Binary, Proof};
use crate::process::demangle::demangle;
use crate::process::{Code, Data, NamedFrame, Region, contained};
use crate::report::Header;
use crate::runtimes::native::frames::{bare_frame, native_frame, symbol_frame_in};
use crate::runtimes::native::library::is_runtime_library;

/// A hint names at most this many binaries.
const MOST_NAMED: usize = 3;
const NO_SYMBOLS: (&str, &str) =
    ("no symbols in", "install the debug package, or build with -g and do not strip");
const NO_DEBUG_INFO: (&str, &str) =
    ("no debug info in", "for source lines and fields, install the debug package or build with -g");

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
        let named = |code: &Code| match *code {
            Code::File { binary, offset }
                if is_runtime_library(&self.snapshot.binary(binary).name) =>
            {
                vec![symbol_frame_in(self.snapshot.binary(binary), offset)]
            }
            code => self.frames(code).to_vec(),
        };
        stack.iter().flat_map(named).collect()
    }

    fn look_up(&self, code: Code) -> Vec<NamedFrame> {
        match code {
            Code::File { binary, offset } => {
                frames_in(self.snapshot.binary(binary), self.debug_info(binary).as_deref(), offset)
            }
            Code::Kernel(address) => {
                let name = self.kernel().function_at(address).map(|symbol| symbol.name.into());
                vec![bare_frame(name.unwrap_or_else(|| format!("{address:#x}")), Some("[kernel]"))]
            }
            Code::Unknown { address, .. } => vec![bare_frame(format!("{address:#x}"), None)],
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

    /// Adds why some of the frames asked for so far have no name or line.
    pub fn explain(&self, header: &mut Header) {
        let mut lacking = BTreeMap::<_, BTreeSet<_>>::new();
        for (code, frames) in &self.frames {
            if let Code::File { binary: id, offset } = *code
                && let binary = self.snapshot.binary(id)
                && let Some(lack) = lack(binary, self.debug_info(id).is_some(), offset, frames)
            {
                lacking.entry(lack).or_default().insert(file_name(&binary.name));
            }
        }
        // A binary without symbols has no debug info either, and one hint is enough.
        let stripped = lacking.get(&NO_SYMBOLS).cloned().unwrap_or_default();
        lacking.entry(NO_DEBUG_INFO).or_default().retain(|name| !stripped.contains(name));
        lacking.retain(|_, binaries| !binaries.is_empty());
        for ((problem, cure), binaries) in lacking {
            let mut names = Vec::from_iter(binaries.iter().copied().take(MOST_NAMED)).join(", ");
            if binaries.len() > MOST_NAMED {
                names += &format!(" and {} more", binaries.len() - MOST_NAMED);
            }
            header.warn(format!("{problem} {names}: {cure}"));
        }
    }
}

fn lack(
    binary: &Binary,
    has_debug_info: bool,
    offset: u64,
    frames: &[NamedFrame],
) -> Option<(&'static str, &'static str)> {
    if matches!(binary.proof, Proof::Age { inode: None, .. }) && binary.elf().is_some() {
        return Some(("names may be wrong for", "the recording has no build id or inode to check"));
    }
    if frames.iter().all(|named| named.is_runtime || named.frame.source.is_some()) {
        return None;
    }
    let Some(elf) = binary.elf().filter(|elf| elf.file.is_unchanged()) else {
        return Some(("no names for", "the file is gone, changed, unreadable or not 64-bit ELF"));
    };
    if has_debug_info {
        None
    } else if elf.code_address(offset).and_then(|at| binary.symbols().function_at(at)).is_none() {
        Some(NO_SYMBOLS)
    } else {
        Some(NO_DEBUG_INFO)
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
    let symbol = binary.symbols().variable_at(address);
    let typed = contained(|| {
        debug_info?.globals_below(address).find_map(|global| {
            // A C++ symbol has the namespace, class or function that the variable is in.
            let mangled = symbol.as_ref().filter(|symbol| symbol.name.starts_with(b"_Z"));
            let qualified = mangled.map(|symbol| demangle(symbol.name));
            let qualified =
                qualified.filter(|name| !global.is_rust && name.ends_with(&global.name));
            Variable::typed(
                qualified.unwrap_or(global.name),
                global.type_,
                address - global.address,
            )
        })
    });
    typed.or_else(|| {
        let symbol = symbol?;
        let std::ops::Range { start, end } = symbol.addresses;
        Some(Variable::untyped(demangle(symbol.name), end - start, address - start))
    })
}
