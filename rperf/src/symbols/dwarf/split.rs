//! Split DWARF, where a binary keeps a skeleton of each unit. The entries are in a `.dwo` file
//! beside each object file, or all in one `.dwp` package beside the binary.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{DwarfPackage, Reader as _, SectionId, UnitRef};

use super::section::Reader;
use super::unit::{Dwarf, DwarfFile};
use crate::process::elf::Elf;
use crate::process::files::{Root, candidates};

/// Where the split units of a binary may be.
pub struct SplitFiles {
    /// The binary and its debug file.
    paths: Vec<PathBuf>,
    root: Option<Arc<Root>>,
    packages: OnceCell<Vec<DwarfPackage<Reader>>>,
}

impl SplitFiles {
    pub fn beside(paths: Vec<PathBuf>, root: Option<Arc<Root>>) -> Self {
        Self { paths, root, packages: OnceCell::new() }
    }

    /// The file that has the entries of `skeleton`, and the index of their unit. A unit's id is a
    /// hash of its contents, so a file of another build is never used.
    pub(super) fn complete(&self, skeleton: UnitRef<Reader>) -> Option<(DwarfFile, usize)> {
        let id = skeleton.dwo_id?;
        let packaged = (self.packages().iter())
            .filter_map(|package| package.find_cu(id, skeleton.dwarf).ok()?);
        let loose = (self.dwo_paths(skeleton).into_iter().flatten())
            .flat_map(|path| self.open(&path))
            .filter_map(|elf| read_dwo(&elf, skeleton.dwarf));
        packaged.chain(loose).find_map(|dwarf| DwarfFile::completing(dwarf, &skeleton))
    }

    fn open(&self, path: &Path) -> Vec<Elf> {
        candidates(self.root.as_deref(), path).filter_map(|file| Elf::parse(file.into())).collect()
    }

    fn packages(&self) -> &[DwarfPackage<Reader>] {
        self.packages.get_or_init(|| {
            let files =
                self.paths.iter().flat_map(|path| self.open(&path.with_added_extension("dwp")));
            files.filter_map(|elf| read_package(&elf)).collect()
        })
    }

    /// Where the compiler wrote it, then beside the binary, in case the two were moved together.
    fn dwo_paths(&self, skeleton: UnitRef<Reader>) -> Option<Vec<PathBuf>> {
        let path = |text: &Reader| Some(PathBuf::from(OsStr::from_bytes(&text.to_slice().ok()?)));
        let name = path(&skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?)?;
        let built_in = skeleton.comp_dir.as_ref().and_then(path).unwrap_or_default();
        let (folder, file) = (self.paths.first()?.parent()?, name.file_name()?);
        let mut paths =
            vec![folder.join(built_in).join(&name), folder.join(&name), folder.join(file)];
        paths.dedup();
        Some(paths)
    }
}

fn read_package(elf: &Elf) -> Option<DwarfPackage<Reader>> {
    let empty = Reader::of_bytes(Vec::new());
    let read = |id: SectionId| match id.dwo_name().and_then(|name| elf.section(name)) {
        Some(section) => Reader::of_section(elf, section).ok_or(gimli::Error::Io),
        None => Ok(empty.clone()),
    };
    DwarfPackage::load(read, empty.clone()).ok()
}

/// Read whole and closed, since a binary may have thousands of them.
fn read_dwo(elf: &Elf, binary: &Dwarf) -> Option<Dwarf> {
    let read = |id: SectionId| {
        // GCC gives each type unit a section of its own, and all of them the same name.
        let mut bytes = Vec::new();
        for section in id.dwo_name().into_iter().flat_map(|name| elf.sections_named(name)) {
            bytes.append(&mut elf.read(section).ok_or(())?);
        }
        Ok::<_, ()>(Reader::of_bytes(bytes))
    };
    let mut dwarf = Dwarf::load(read).ok()?;
    dwarf.make_dwo(binary);
    Some(dwarf)
}
