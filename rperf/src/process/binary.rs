//! One executable or library. Each part is read when it is first needed.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use bytemuck::Pod;
use object::LittleEndian as Le;

use super::contain::contained;
use super::debug_files::{self, is_build_id};
use super::elf::{Elf, holds};
use super::files::{RegularFile, Root, Stamp, candidates};
use super::slots::Slots;
use super::symbol_table::SymbolTable;
use super::unwind_table::UnwindTable;

/// The tables of a smaller file are read within a few milliseconds.
const LARGE: u64 = 16 << 20;

/// How to tell that a file is the one that was mapped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Proof {
    Stamp(Stamp),
    BuildId(Vec<u8>),
    /// It has not changed since a recording was written, and has this inode if one was recorded.
    Age {
        inode: Option<u64>,
        before: SystemTime,
    },
    /// There is no way.
    Lost,
}

pub struct Binary {
    /// The path, as text.
    pub name: Arc<str>,
    pub proof: Proof,
    path: PathBuf,
    root: Option<Arc<Root>>,
    held: Option<Arc<RegularFile>>,
    parts: OnceLock<Box<Parts>>,
}

#[derive(Default)]
struct Parts {
    elf: OnceLock<Option<Elf>>,
    debug_file: OnceLock<Option<(Elf, PathBuf)>>,
    symbols: OnceLock<SymbolTable>,
    /// With its symbols, which are read before it is put here, so that no other thread waits.
    downloaded: OnceLock<(Elf, SymbolTable)>,
    unwind_table: OnceLock<Option<UnwindTable>>,
    slots: OnceLock<Slots>,
    is_read_ahead: AtomicBool,
}

impl Binary {
    pub fn new(
        name: Arc<str>,
        path: PathBuf,
        root: Option<Arc<Root>>,
        proof: Proof,
        held: Option<RegularFile>,
    ) -> Self {
        Self { name, proof, path, root, held: held.map(Arc::new), parts: OnceLock::new() }
    }

    /// The same binary, without its open files and all that was read from them.
    pub fn released(&self) -> Self {
        Self::new(self.name.clone(), self.path.clone(), None, self.proof.clone(), None)
    }

    fn parts(&self) -> &Parts {
        self.parts.get_or_init(Box::default)
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    pub fn is_held_and_unchanged(&self) -> bool {
        self.held.as_ref().is_some_and(|file| file.is_unchanged())
    }

    /// Starts to read a large binary's tables on another thread, so that the capture's finds them ready.
    pub fn read_ahead(self: &Arc<Self>) {
        let is_large = self.held.as_ref().is_some_and(|file| file.size() > LARGE);
        if is_large && !self.parts().is_read_ahead.swap(true, Ordering::Relaxed) {
            let binary = self.clone();
            let read = move || _ = (binary.unwind_table(), binary.symbols(), binary.slots());
            // Without the thread, they are read when they are needed.
            let _ = std::thread::Builder::new().name("rperf-symbols".into()).spawn(read);
        }
    }

    pub fn elf(&self) -> Option<&Elf> {
        self.parts()
            .elf
            .get_or_init(|| self.held.clone().map_or_else(|| self.find(), Elf::parse))
            .as_ref()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        let recorded =
            if let Proof::BuildId(recorded) = &self.proof { Some(&recorded[..]) } else { None };
        self.elf().and_then(|elf| elf.build_id.as_deref()).or(recorded)
    }

    fn find(&self) -> Option<Elf> {
        let is_proven = |elf: &Elf| match &self.proof {
            Proof::Stamp(stamp) => elf.file.stamp == *stamp,
            Proof::BuildId(wanted) => is_build_id(elf, wanted),
            Proof::Age { inode, before } => {
                inode.is_none_or(|inode| inode == elf.file.stamp.inode)
                    && elf.file.is_older_than(*before)
            }
            Proof::Lost => false,
        };
        let cached = match &self.proof {
            Proof::BuildId(build_id) => debug_files::in_perf_cache(build_id, "elf"),
            _ => None,
        };
        let paths = std::iter::once(&self.path).chain(&cached);
        let files = paths.flat_map(|path| candidates(self.root.as_deref(), path));
        files.filter_map(|file| Elf::parse(file.into())).find(is_proven)
    }

    fn debug_file(&self) -> Option<&(Elf, PathBuf)> {
        let find = || {
            let elf = self.elf().filter(|elf| elf.section(".debug_info").is_none())?;
            debug_files::separate(elf, &self.path, self.root.as_deref())
        };
        self.parts().debug_file.get_or_init(find).as_ref()
    }

    pub fn symbols(&self) -> &SymbolTable {
        if let Some((_, symbols)) = self.parts().downloaded.get() {
            return symbols;
        }
        self.parts().symbols.get_or_init(|| {
            SymbolTable::read(self.elf().into_iter().chain(self.debug_file().map(|(elf, _)| elf)))
        })
    }

    pub fn unwind_table(&self) -> Option<&UnwindTable> {
        self.parts()
            .unwind_table
            .get_or_init(|| contained(|| UnwindTable::read(self.elf()?)))
            .as_ref()
    }

    /// The file with the DWARF, and the one that `dwz` shares between binaries. `download` is asked,
    /// by build id, for those that this machine lacks.
    pub fn debug_files(
        &self,
        download: impl Fn(&[u8]) -> Option<Elf>,
    ) -> Option<(&Elf, Option<Elf>)> {
        let (mut elf, path) = match self.debug_file() {
            Some((elf, path)) => (elf, path),
            None => (self.elf()?, &self.path),
        };
        if elf.section(".debug_info").is_none() {
            let file = download(self.build_id()?)?;
            let symbols = SymbolTable::read([self.elf()?, &file].into_iter());
            elf = &self.parts().downloaded.get_or_init(|| (file, symbols)).0;
        }
        let shared = debug_files::shared(elf, path, self.root.as_deref());
        Some((elf, shared.or_else(|| download(&elf.link(".gnu_debugaltlink")?.1))))
    }

    /// The paths of the binary and of its debug file, and the root that they are in.
    pub fn places(&self) -> (Vec<PathBuf>, Option<Arc<Root>>) {
        let debug_file = self.debug_file().map(|(_, path)| path.clone());
        (std::iter::once(self.path.clone()).chain(debug_file).collect(), self.root.clone())
    }

    /// A variable's value in the file, since the loader may not have mapped the variables yet.
    pub fn initial_value<T: Pod>(&self, variable: &str) -> Option<T> {
        let (elf, address) = (self.elf()?, self.symbols().variable_named(variable)?);
        let section =
            elf.sections.iter().find(|it| it.sh_addr.get(Le) != 0 && holds(it, address))?;
        let offset =
            section.sh_offset.get(Le).checked_add(address.checked_sub(section.sh_addr.get(Le))?)?;
        Some(bytemuck::pod_read_unaligned(&elf.file.read(offset, size_of::<T>() as u64)?))
    }

    pub fn slots(&self) -> &Slots {
        self.parts().slots.get_or_init(|| self.elf().map(Slots::read).unwrap_or_default())
    }

    /// The unwind table comes first: stripping keeps it, and it is smaller than the symbols.
    pub fn function_bounds(&self, address: u64) -> Option<Range<u64>> {
        let unwound = self.unwind_table().and_then(|table| table.function_bounds(address));
        unwound.or_else(|| self.symbols().function_at(address).map(|symbol| symbol.addresses))
    }
}
