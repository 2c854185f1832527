//! Turns places in code and data into the words of the source code.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::binary::{Binary, Proof};
use super::demangle::demangle;
use super::dwarf::SourceFrame;
use super::{Code, Data, Region, Symbols, Variable, contained};
use crate::kernel::id_list::online_cpus;
use crate::kernel::kallsyms::Kallsyms;
use crate::output::text::file_name;
use crate::report::{Frame, Header};
use crate::runtimes::native::library::{is_runtime_function, is_runtime_library};

/// A hint names at most this many binaries.
const MOST_NAMED: usize = 3;
const NO_SYMBOLS: (&str, &str) =
    ("no symbols in", "install the debug package, or build with -g and do not strip");
const NO_DEBUG_INFO: (&str, &str) =
    ("no debug info in", "for source lines and fields, install the debug package or build with -g");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedFrame {
    pub frame: Frame,
    /// In libc, the C++ library or Rust's, even if inlined or linked statically.
    pub is_runtime: bool,
}

impl Symbols {
    /// The function at `code`, then those that it is inlined into. Never empty.
    pub fn frames(&mut self, code: Code) -> Rc<[NamedFrame]> {
        if let Some(frames) = self.frames.get(&code) {
            return frames.clone();
        }
        if let Code::Unknown(_) = code {
            // Not kept, since a JIT compiler makes new addresses without end.
            return self.look_up(code, true).into();
        }
        // A compiler often copies one exit, and then it does not matter which was taken.
        let exits = self.uncertain_exits.get(&code).into_iter().flatten();
        let mut exits = exits.map(|exit| self.look_up(*exit, true));
        let agreed = exits.next().filter(|first| exits.all(|other| other == *first));
        let frames: Rc<[_]> = agreed.unwrap_or_else(|| self.look_up(code, true)).into();
        self.frames.insert(code, frames.clone());
        frames
    }

    /// The function at `code` by the symbol table alone, which is quick enough while capturing.
    pub fn symbol_frame(&self, code: Code) -> NamedFrame {
        self.look_up(code, false).swap_remove(0)
    }

    /// The symbol of the global that holds a byte. As quick as [`Symbols::symbol_frame`].
    pub fn variable_symbol(&self, data: &Data) -> Option<String> {
        let (binary, address) = data.global?;
        self.binaries[binary].symbols().variable_at(address).map(|symbol| demangle(symbol.name))
    }

    /// Whether `code` is in a shared library of the language's runtime. Reads no file.
    pub fn is_in_runtime_library(&self, code: Code) -> bool {
        matches!(code, Code::File { binary, .. } if is_runtime_library(&self.binaries[binary].name))
    }

    fn look_up(&self, code: Code, uses_dwarf: bool) -> Vec<NamedFrame> {
        let bare = |function, dso| {
            vec![NamedFrame { frame: Frame { function, source: None, dso }, is_runtime: false }]
        };
        match code {
            Code::File { binary, offset } => frames_in(&self.binaries[binary], offset, uses_dwarf),
            Code::Kernel(address) => {
                let name = self.kernel().function_at(address).map(|symbol| symbol.name.into());
                bare(name.unwrap_or_else(|| format!("{address:#x}")), Some("[kernel]".into()))
            }
            Code::Unknown(address) => bare(format!("{address:#x}"), None),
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
        variable_in(&self.binaries[binary], address)
    }

    /// The running kernel's symbols; for a recording, those given to [`Symbols::set_kernel`].
    pub fn kernel(&self) -> &Kallsyms {
        let running = || self.live.as_ref().and_then(|_| Kallsyms::read().ok());
        self.kernel.get_or_init(|| running().unwrap_or_default())
    }

    pub fn set_kernel(&mut self, symbols: Kallsyms) {
        self.kernel = symbols.into();
    }

    /// Adds what was lost, and why some of the frames asked for so far have no name or line.
    pub fn explain(&self, header: &mut Header) {
        header.lose(
            "process_events",
            self.live.as_ref().map_or(0, |live| live.sideband.lost_in_all()),
        );
        if let Some((live, online)) = self.live.as_ref().zip(online_cpus().ok())
            && online.iter().any(|cpu| !live.cpus.contains(cpu))
        {
            header.warn("a CPU came online after rperf started, so programs that started on it may lack names");
        }
        let mut lacking = BTreeMap::<_, BTreeSet<_>>::new();
        for (code, frames) in &self.frames {
            if let Code::File { binary, offset } = *code
                && let Some(lack) = lack(&self.binaries[binary], offset, frames)
            {
                lacking.entry(lack).or_default().insert(file_name(&self.binaries[binary].name));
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
    if binary.debug_info().is_some() {
        None
    } else if elf.code_address(offset).and_then(|at| binary.symbols().function_at(at)).is_none() {
        Some(NO_SYMBOLS)
    } else {
        Some(NO_DEBUG_INFO)
    }
}

fn frames_in(binary: &Binary, offset: u64, uses_dwarf: bool) -> Vec<NamedFrame> {
    let address = binary.elf().and_then(|elf| elf.code_address(offset));
    let described = || contained(|| binary.debug_info()?.frames(address?));
    let mut frames = uses_dwarf.then(described).flatten().unwrap_or_default();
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
        let function =
            function.unwrap_or_else(|| format!("{}+{offset:#x}", file_name(&binary.name)));
        let is_runtime =
            is_runtime_library(&binary.name) || is_runtime_function(&function, file.as_deref());
        let source = file.zip(line).map(|(file, line)| format!("{}:{line}", file_name(&file)));
        NamedFrame {
            frame: Frame { function, source, dso: Some(binary.name.to_string()) },
            is_runtime,
        }
    };
    frames.into_iter().map(named).collect()
}

fn variable_in(binary: &Binary, address: u64) -> Option<Variable> {
    let symbol = binary.symbols().variable_at(address);
    let typed = contained(|| {
        binary.debug_info()?.globals_below(address).find_map(|global| {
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
