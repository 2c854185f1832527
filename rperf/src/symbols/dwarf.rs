//! A binary's DWARF: source lines, inlined functions, and the entries that describe data.

use std::cell::OnceCell;
use std::ops::{Deref, Range};
use std::rc::Rc;
use std::sync::Arc;

use gimli::{
    AttributeValue, DebuggingInformationEntry, DwAt, DwTag, EndianReader, LittleEndian,
    Reader as _, SectionId, UnitHeader, UnitOffset, UnitRef, UnitType, constants as dw,
};

use super::variables::Survey;
use crate::process::demangle::{demangle, text};
use crate::process::elf::Elf;

const MOST_INLINED: usize = 64;
/// addr2line recurses into inlined calls, so deeper nesting could overflow the stack.
const DEEPEST_NESTING: isize = 500;

/// A section's bytes. Unlike `Rc<[u8]>`, it is made without a second copy.
#[derive(Clone, Debug, Default)]
pub struct Bytes(Rc<Vec<u8>>);

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

// SAFETY: the vector is never changed, so its bytes stay where they are when the `Rc` moves.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone points to the same vector.
unsafe impl gimli::CloneStableDeref for Bytes {}

pub type Reader = EndianReader<LittleEndian, Bytes>;
type Dwarf = gimli::Dwarf<Reader>;

/// One function at an address, which may be inlined into the next.
pub struct SourceFrame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub struct DebugInfo {
    dwarf: Arc<Dwarf>,
    lines: OnceCell<Option<addr2line::Context<Reader>>>,
    units: Vec<Unit>,
    pub(super) survey: OnceCell<Survey>,
}

struct Unit {
    header: UnitHeader<Reader>,
    /// In the file that `dwz` shares between binaries.
    is_shared: bool,
    parsed: OnceCell<Option<Box<gimli::Unit<Reader>>>>,
    library_namespaces: OnceCell<Vec<Range<usize>>>,
}

fn load(elf: &Elf) -> Option<Dwarf> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames};
    let read = |id: SectionId| {
        let is_used =
            !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames);
        let bytes = match elf.section(id.name()).filter(|_| is_used) {
            Some(section) => elf.read(section).ok_or(())?,
            None => Vec::new(),
        };
        Ok::<_, ()>(Reader::new(Bytes(bytes.into()), LittleEndian))
    };
    Dwarf::load(read).ok()
}

impl DebugInfo {
    pub fn read(elf: &Elf, shared: Option<&Elf>) -> Option<Self> {
        elf.section(".debug_info")?;
        let mut dwarf = load(elf)?;
        if let Some(shared) = shared.and_then(load) {
            dwarf.set_sup(shared);
        }
        let mut units = Vec::new();
        for (file, is_shared) in [(Some(&dwarf), false), (dwarf.sup(), true)] {
            let Some(file) = file else { continue };
            let headers = file.units().map_while(Result::ok);
            units.extend(headers.chain(file.type_units().map_while(Result::ok)).map(|header| {
                Unit {
                    header,
                    is_shared,
                    parsed: OnceCell::new(),
                    library_namespaces: OnceCell::new(),
                }
            }));
        }
        Some(Self { dwarf: dwarf.into(), lines: OnceCell::new(), units, survey: OnceCell::new() })
    }

    /// Innermost first.
    pub fn frames(&self, address: u64) -> Option<Vec<SourceFrame>> {
        if self.survey().deepest_nesting > DEEPEST_NESTING {
            return None;
        }
        let lines =
            self.lines.get_or_init(|| addr2line::Context::from_arc_dwarf(self.dwarf.clone()).ok());
        let mut found = lines.as_ref()?.find_frames(address).skip_all_loads().ok()?;
        let frames = std::iter::from_fn(|| found.next().ok()?).map(|frame| SourceFrame {
            function: frame.function.map(|function| demangle(&function.name)),
            file: frame.location.as_ref().and_then(|at| at.file).map(|file| text(file.as_bytes())),
            line: frame.location.and_then(|at| at.line),
        });
        Some(frames.take(MOST_INLINED).collect())
    }

    /// The binary's own units, each parsed for this visit only.
    pub(super) fn visit_units(&self, mut visit: impl FnMut(usize, UnitRef<Reader>)) {
        for (index, unit) in self.units.iter().enumerate().filter(|(_, unit)| !unit.is_shared) {
            if let Ok(parsed) = self.dwarf.unit(unit.header.clone()) {
                visit(index, parsed.unit_ref(&self.dwarf));
            }
        }
    }

    pub(super) fn entry(&self, unit_index: usize, offset: UnitOffset) -> Option<Entry<'_>> {
        let unit = &self.units[unit_index];
        let dwarf = if unit.is_shared { self.dwarf.sup()? } else { &self.dwarf };
        let parsed = unit.parsed.get_or_init(|| dwarf.unit(unit.header.clone()).ok().map(Box::new));
        let unit = parsed.as_ref()?.unit_ref(dwarf);
        Some(Entry { info: self, unit_index, unit, raw: unit.entry(offset).ok()? })
    }

    /// The first entry for which `locate` gives an offset in a unit.
    fn search(&self, locate: impl Fn(&Unit) -> Option<UnitOffset>) -> Option<Entry<'_>> {
        let mut units = self.units.iter().enumerate();
        let (index, offset) = units.find_map(|(index, unit)| Some((index, locate(unit)?)))?;
        self.entry(index, offset)
    }
}

/// A variable, type or member, whose references can be followed across units and files.
#[derive(Clone)]
pub struct Entry<'a> {
    info: &'a DebugInfo,
    unit_index: usize,
    unit: UnitRef<'a, Reader>,
    raw: DebuggingInformationEntry<Reader>,
}

impl<'a> Entry<'a> {
    pub fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub fn value(&self, attribute: DwAt) -> Option<AttributeValue<Reader>> {
        self.raw.attr_value(attribute)
    }

    pub fn number(&self, attribute: DwAt) -> Option<u64> {
        self.raw.attr(attribute)?.udata_value()
    }

    pub fn name(&self) -> Option<String> {
        Some(text(&self.unit.attr_string(self.value(dw::DW_AT_name)?).ok()?.to_slice().ok()?))
    }

    pub fn pointer_size(&self) -> u64 {
        self.unit.encoding().address_size.into()
    }

    pub fn follow(&self, attribute: DwAt) -> Option<Self> {
        let in_file = |is_shared: bool, offset: gimli::DebugInfoOffset| {
            let locate = |unit: &Unit| offset.to_unit_offset(&unit.header);
            self.info.search(|unit| locate(unit).filter(|_| unit.is_shared == is_shared))
        };
        match self.value(attribute)? {
            AttributeValue::UnitRef(offset) => self.info.entry(self.unit_index, offset),
            AttributeValue::DebugInfoRef(offset) => {
                in_file(self.info.units[self.unit_index].is_shared, offset)
            }
            AttributeValue::DebugInfoRefSup(offset) => in_file(true, offset),
            AttributeValue::DebugTypesRef(wanted) => {
                self.info.search(|unit| match unit.header.type_() {
                    UnitType::Type { type_signature, type_offset } if type_signature == wanted => {
                        Some(type_offset)
                    }
                    _ => None,
                })
            }
            _ => None,
        }
    }

    pub fn children(&self) -> impl Iterator<Item = Self> + '_ {
        let mut cursor = self.unit.unit.entries_at_offset(self.raw.offset()).ok();
        cursor.take_if(|cursor| !self.raw.has_children() || cursor.next_entry().is_err());
        let mut is_first = true;
        std::iter::from_fn(move || {
            let cursor = cursor.as_mut()?;
            let raw = match std::mem::take(&mut is_first) {
                true => cursor.next_entry().ok().and(cursor.current()),
                false => cursor.next_sibling().ok()?,
            };
            Some(Self { raw: raw?.clone(), ..*self })
        })
        .fuse()
    }

    fn root(&self) -> Option<Self> {
        self.info.entry(self.unit_index, self.unit.header.root_offset())
    }

    pub fn is_rust(&self) -> bool {
        let language = self.root().and_then(|root| root.value(dw::DW_AT_language));
        matches!(language, Some(AttributeValue::Language(dw::DW_LANG_Rust)))
    }

    /// Whether this is declared in the standard library of C++ or Rust.
    pub fn is_in_library(&self) -> bool {
        let namespaces = self.info.units[self.unit_index].library_namespaces.get_or_init(|| {
            let names: &[&str] =
                if self.is_rust() { &["std", "core", "alloc"] } else { &["std", "__gnu_cxx"] };
            let mut ranges: Vec<Range<usize>> = Vec::new();
            for entry in self.root().iter().flat_map(Self::children) {
                let start = entry.raw.offset().0;
                if let Some(open) = ranges.last_mut() {
                    open.end = open.end.min(start);
                }
                if entry.tag() == dw::DW_TAG_namespace
                    && entry.name().is_some_and(|name| names.contains(&name.as_str()))
                {
                    ranges.push(start..usize::MAX);
                }
            }
            ranges
        });
        let declaration = self.value(dw::DW_AT_specification);
        let offset = match declaration {
            Some(AttributeValue::UnitRef(offset)) => offset,
            _ => self.raw.offset(),
        };
        namespaces.iter().any(|namespace| namespace.contains(&offset.0))
    }
}
