//! Debugging information entries, whose references can be followed across units and files.

use gimli::{
    AttributeValue, DebuggingInformationEntry, DwAt, DwTag, Reader as _, UnitOffset, UnitRef,
    constants as dw,
};

use super::outline::Outline;
use super::section::Reader;
use super::unit::{DwarfFile, Unit};
use crate::process::demangle::text;

/// An inlined copy refers to an abstract one, and that to a declaration. Damage can make a loop.
const MOST_ORIGINS: usize = 8;
const DEEPEST_SCOPE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Cpp,
    Rust,
    /// C, or any other.
    C,
}

/// A function, scope, variable, type or member.
#[derive(Clone)]
pub struct Die<'a> {
    file: &'a DwarfFile,
    /// The file into which `dwz` moved what binaries have in common.
    shared: Option<&'a DwarfFile>,
    unit: &'a Unit,
    /// That of the unit where the way here began, since the units that `dwz` makes have none.
    pub language: Language,
    raw: DebuggingInformationEntry<Reader>,
}

impl<'a> Die<'a> {
    pub(super) fn root_of(
        file: &'a DwarfFile,
        index: usize,
        shared: Option<&'a DwarfFile>,
    ) -> Option<Self> {
        let unit = file.unit(index)?;
        let raw = unit.raw.entry(unit.raw.header.root_offset()).ok()?;
        let language = match raw.attr_value(dw::DW_AT_language) {
            Some(AttributeValue::Language(dw::DW_LANG_Rust)) => Language::Rust,
            Some(AttributeValue::Language(language))
                if language.static_string().is_some_and(|name| name.contains("C_plus_plus")) =>
            {
                Language::Cpp
            }
            _ => Language::C,
        };
        Some(Self { file, shared, unit, language, raw })
    }

    pub fn unit(&self) -> UnitRef<'a, Reader> {
        self.unit.raw.unit_ref(&self.file.dwarf)
    }

    pub(super) fn outline(&self) -> &'a Outline {
        self.unit.outline.get_or_init(|| Outline::read(self.unit()))
    }

    pub(super) fn raw(&self) -> &DebuggingInformationEntry<Reader> {
        &self.raw
    }

    /// Another entry of the same unit.
    pub(super) fn at(&self, offset: UnitOffset) -> Option<Self> {
        Some(self.with(self.unit.raw.entry(offset).ok()?))
    }

    pub(super) fn with(&self, raw: DebuggingInformationEntry<Reader>) -> Self {
        Self { raw, ..*self }
    }

    pub fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub fn value(&self, attribute: DwAt) -> Option<AttributeValue<Reader>> {
        self.raw.attr_value(attribute)
    }

    pub fn number(&self, attribute: DwAt) -> Option<u64> {
        self.raw.attr(attribute)?.udata_value()
    }

    pub(super) fn string(&self, attribute: DwAt) -> Option<Vec<u8>> {
        Some(self.unit().attr_string(self.value(attribute)?).ok()?.to_slice().ok()?.into_owned())
    }

    pub fn name(&self) -> Option<String> {
        self.string(dw::DW_AT_name).map(|name| text(&name))
    }

    pub fn follow(&self, attribute: DwAt) -> Option<Self> {
        let (file, (index, offset)) = match self.value(attribute)? {
            AttributeValue::UnitRef(offset) => return self.at(offset),
            AttributeValue::DebugInfoRef(offset) => (self.file, self.file.locate(offset)?),
            AttributeValue::DebugInfoRefSup(offset) => (self.shared?, self.shared?.locate(offset)?),
            AttributeValue::DebugTypesRef(wanted) => (self.file, self.file.locate_type(wanted)?),
            _ => return None,
        };
        let unit = file.unit(index)?;
        Some(Self { file, unit, raw: unit.raw.entry(offset).ok()?, ..*self })
    }

    /// This entry, then those from which it inherits attributes.
    pub fn origins(&self) -> impl Iterator<Item = Self> + use<'a> {
        let origin = |die: &Self| {
            die.follow(dw::DW_AT_abstract_origin).or_else(|| die.follow(dw::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), origin).take(MOST_ORIGINS)
    }

    /// The name of a variable or function.
    pub fn declared_name(&self) -> Option<String> {
        self.origins().find_map(|die| die.name())
    }

    /// The type of a variable, or of a function's result.
    pub fn declared_type(&self) -> Option<Self> {
        self.origins().find_map(|die| die.follow(dw::DW_AT_type))
    }

    pub fn children(&self) -> impl Iterator<Item = Self> + use<'a> {
        let mut cursor = self.unit.raw.entries_at_offset(self.raw.offset()).ok();
        cursor.take_if(|cursor| !self.raw.has_children() || cursor.next_entry().is_err());
        let (parent, mut is_first) = (self.clone(), true);
        std::iter::from_fn(move || {
            let cursor = cursor.as_mut()?;
            let raw = match std::mem::take(&mut is_first) {
                true => cursor.next_entry().ok().and(cursor.current()),
                false => cursor.next_sibling().ok()?,
            };
            Some(parent.with(raw?.clone()))
        })
        .fuse()
    }

    /// The names of the namespaces and classes around the declaration, outermost first, and its own.
    pub(super) fn qualified_name(&self) -> Option<Vec<Option<String>>> {
        let target = self.origins().last()?;
        let (mut names, offset) = (Vec::new(), target.raw.offset());
        let mut scope = target.at(target.unit.raw.header.root_offset())?;
        while scope.raw.offset() != offset && names.len() < DEEPEST_SCOPE {
            scope = scope.children().take_while(|child| child.raw.offset() <= offset).last()?;
            names.push(scope.name());
        }
        Some(names)
    }

    /// Whether this is declared in the standard library of C++ or Rust.
    pub fn is_in_library(&self) -> bool {
        let names: &[&str] = match self.language {
            Language::Rust => &["std", "core", "alloc", "hashbrown"],
            Language::Cpp => &["std", "__gnu_cxx"],
            Language::C => return false,
        };
        let namespace = self.origins().last().and_then(|declaration| {
            let (all, offset) = (&declaration.outline().namespaces, declaration.raw.offset().0);
            let below = all[..all.partition_point(|namespace| namespace.start <= offset)].last();
            declaration.at(UnitOffset(below.filter(|it| it.contains(&offset))?.start))?.name()
        });
        namespace.is_some_and(|name| names.contains(&name.as_str()))
    }
}
