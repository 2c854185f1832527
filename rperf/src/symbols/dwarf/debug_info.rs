//! Finds the unit that answers a question about an address or a type.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::{Range, RangeInclusive};

use gimli::{AttributeValue, SectionId, UnitOffset, UnitRef, constants as dw};
use rustc_hash::{FxHashMap, FxHashSet};

use super::die::{Die, Language};
use super::function::{Function, InlinedCall, SourceFrame, function_name};
use super::lines::{LineTable, source_path};
use super::outline::{self, code_ranges};
use super::section::Reader;
use super::split::SplitFiles;
use super::unit::{Dwarf, DwarfFile, Unit};
use crate::process::elf::Elf;

const MOST_RANGES: usize = 1 << 24;
/// How many bytes of units whose code was not named are searched for globals and classes, in all.
const SEARCH_BUDGET: usize = 128 << 20;

pub struct DebugInfo {
    own: DwarfFile,
    shared: Option<DwarfFile>,
    split_files: SplitFiles,
    /// The code of the units that `.debug_aranges` lists, and of the others.
    listed: UnitRanges,
    unlisted: OnceCell<UnitRanges>,
    indexes: Vec<UnitIndex>,
    search_budget: Cell<usize>,
    inlined_calls: RefCell<FxHashMap<(usize, UnitOffset), Vec<InlinedCall>>>,
}

/// Addresses of code with the index of their unit, in order.
struct UnitRanges(Vec<(Range<u64>, usize)>);

/// Entries by a number to look them up by.
type Entries = Vec<(u64, UnitOffset)>;
type Index = OnceCell<Entries>;

#[derive(Default)]
struct UnitIndex {
    globals: Index,
    classes: Index,
}

pub struct Global<'a> {
    pub address: u64,
    pub name: String,
    pub type_: Die<'a>,
}

impl UnitRanges {
    fn new(ranges: impl Iterator<Item = (Range<u64>, usize)>) -> Self {
        let ranges = ranges.take(MOST_RANGES).filter(|(at, _)| at.start != 0 && !at.is_empty());
        let mut ranges: Vec<_> = ranges.collect();
        // Each unit that has a copy of an inline function claims the one that the linker kept.
        ranges.sort_by_key(|(range, _)| range.start);
        ranges.dedup_by(|(next, _), (kept, _)| next.end <= kept.end);
        Self(ranges)
    }

    fn unit_at(&self, address: u64) -> Option<usize> {
        let below = &self.0[..self.0.partition_point(|(range, _)| range.start <= address)];
        below.last().filter(|(range, _)| range.contains(&address)).map(|(_, index)| *index)
    }
}

fn load(elf: &Elf) -> Option<Dwarf> {
    use SectionId::{DebugMacinfo, DebugMacro, DebugNames};
    let read = |id: SectionId| match elf.section(id.name()) {
        Some(section) if !matches!(id, DebugMacinfo | DebugMacro | DebugNames) => {
            Reader::of_section(elf, section).ok_or(())
        }
        _ => Ok(Reader::of_bytes(Vec::new())),
    };
    Dwarf::load(read).ok()
}

fn listed_ranges(file: &DwarfFile) -> UnitRanges {
    let mut headers = file.dwarf.debug_aranges.headers();
    let lists = std::iter::from_fn(|| headers.next().ok()?)
        .filter_map(|list| Some((list.entries(), file.unit_holding(list.debug_info_offset())?)));
    UnitRanges::new(lists.flat_map(|(mut entries, index)| {
        let ranges = std::iter::from_fn(move || Some(entries.next().ok()??.range()));
        ranges.map(move |range| (range.begin..range.end, index))
    }))
}

impl DebugInfo {
    /// `shared` is the file into which `dwz` moved a part.
    pub fn read(elf: &Elf, shared: Option<&Elf>, split_files: SplitFiles) -> Option<Self> {
        elf.section(".debug_info")?;
        let mut dwarf = load(elf)?;
        dwarf.sup = shared.and_then(load).map(Into::into);
        let shared = shared.and_then(load).map(DwarfFile::new);
        let own = DwarfFile::new(dwarf);
        Some(Self {
            listed: listed_ranges(&own),
            indexes: (0..own.unit_count()).map(|_| UnitIndex::default()).collect(),
            own,
            shared,
            split_files,
            unlisted: OnceCell::new(),
            search_budget: Cell::new(SEARCH_BUDGET),
            inlined_calls: RefCell::default(),
        })
    }

    /// Innermost first.
    pub fn frames(&self, address: u64) -> Option<Vec<SourceFrame>> {
        let index = self.unit_at(address)?;
        let unit = self.own.unit(index)?;
        let source = unit.raw.unit_ref(&self.own.dwarf);
        let row = unit.lines.get_or_init(|| LineTable::read(source)).row_at(address);
        let (mut file, mut line) = row.map(|row| (row.file.into(), row.line.into())).unzip();
        let mut nested = self.function_at(address).map_or_else(Vec::new, |function| {
            let mut calls = self.inlined_calls.borrow_mut();
            let calls = calls.entry((index, function.die().raw().offset()));
            function.nested_at(calls.or_insert_with(|| function.inlined_calls()), address)
        });
        let mut frames = Vec::new();
        loop {
            let function = nested.pop();
            frames.push(SourceFrame {
                function: function.as_ref().and_then(function_name),
                file: file.and_then(|file| source_path(source, file)),
                line: line.filter(|line| *line != 0).map(|line: u64| line as u32),
            });
            let Some(call) = function.filter(|_| !nested.is_empty()) else { return Some(frames) };
            line = call.number(dw::DW_AT_call_line);
            file = match call.value(dw::DW_AT_call_file) {
                Some(AttributeValue::FileIndex(file)) => Some(file),
                _ => None,
            };
        }
    }

    pub fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let root = self.root(self.unit_at(address)?)?;
        root.at(root.outline().function_at(address)?).map(Function)
    }

    /// Whether the entries for `address` are in a `.dwo` or `.dwp` file that was not found.
    pub fn lacks_split_unit(&self, address: u64) -> bool {
        let unit = self.unit_at(address).and_then(|index| self.own.unit(index));
        unit.is_some_and(|unit| unit.raw.dwo_id.is_some() && self.split(unit).is_none())
    }

    /// The variables that start in `addresses`. No table leads to them, so the units are searched,
    /// as far as the caller reads on: first those whose code was named, which mostly have them.
    pub fn globals_in(&self, addresses: RangeInclusive<u64>) -> impl Iterator<Item = Global<'_>> {
        self.search_order().flat_map(move |index| {
            let all = self.searched(index, &self.indexes[index].globals, outline::globals);
            let all = &all[all.partition_point(|(start, _)| start < addresses.start())..];
            let found = &all[..all.partition_point(|(start, _)| start <= addresses.end())];
            found.iter().rev().filter_map(move |(address, offset)| {
                let die = self.root(index)?.at(*offset)?;
                let (name, type_) = (die.declared_name()?, die.declared_type()?);
                Some(Global { address: *address, name, type_ })
            })
        })
    }

    /// The entry that has the members of `type_`, which may itself be only a stub: a type may have
    /// a unit of its own, and C++ compilers describe a class only where its vtable or constructor is.
    pub fn definition<'a>(&'a self, type_: Die<'a>) -> Die<'a> {
        let is_declared = type_.language == Language::Cpp
            && type_.value(dw::DW_AT_declaration).is_some()
            && !type_.is_in_library();
        let defined = || is_declared.then(|| self.find_class(&type_))?;
        type_.follow(dw::DW_AT_signature).or_else(defined).unwrap_or(type_)
    }

    fn find_class(&self, declaration: &Die) -> Option<Die<'_>> {
        let hash = outline::name_hash(&declaration.string(dw::DW_AT_name)?);
        // A class in an anonymous namespace is another one in each unit.
        let name = declaration.qualified_name().filter(|name| name.iter().all(Option::is_some))?;
        self.search_order().find_map(|index| {
            let classes = self.searched(index, &self.indexes[index].classes, outline::classes);
            (classes.iter().filter(|(found, _)| *found == hash))
                .filter_map(|(_, offset)| self.root(index)?.at(*offset))
                .find(|class| class.qualified_name().as_ref() == Some(&name))
                .map(|mut class| {
                    class.language = Language::Cpp;
                    class
                })
        })
    }

    fn search_order(&self) -> impl Iterator<Item = usize> {
        let (parsed, others): (Vec<_>, Vec<_>) =
            (0..self.own.unit_count()).partition(|index| self.own.is_parsed(*index));
        parsed.into_iter().chain(others)
    }

    fn unit_at(&self, address: u64) -> Option<usize> {
        let read = || {
            let listed: FxHashSet<_> = self.listed.0.iter().map(|(_, index)| *index).collect();
            let units = (0..self.own.unit_count()).filter(|index| !listed.contains(index));
            UnitRanges::new(units.flat_map(|index| {
                let unit = self.own.parse(index);
                let ranges = unit.and_then(|unit| self.own.dwarf.unit_ranges(&unit).ok());
                code_ranges(ranges).into_iter().map(move |range| (range, index))
            }))
        };
        self.listed.unit_at(address).or_else(|| self.unlisted.get_or_init(read).unit_at(address))
    }

    fn split<'a>(&'a self, unit: &'a Unit) -> Option<&'a (DwarfFile, usize)> {
        let complete = || self.split_files.complete(unit.raw.unit_ref(&self.own.dwarf));
        unit.split.get_or_init(complete).as_ref()
    }

    /// The first entry of a unit, or of the split unit that it stands for.
    fn root(&self, index: usize) -> Option<Die<'_>> {
        match self.split(self.own.unit(index)?) {
            Some((file, index)) => Die::root_of(file, *index, None),
            None => Die::root_of(&self.own, index, self.shared.as_ref()),
        }
    }

    /// An index of a unit, which `read` makes on first use. The unit itself is not kept.
    fn searched<'a>(
        &self,
        index: usize,
        kept: &'a Index,
        read: fn(UnitRef<Reader>) -> Entries,
    ) -> &'a [(u64, UnitOffset)] {
        if kept.get().is_none() && self.search_budget.get() == 0 && !self.own.is_parsed(index) {
            return &[];
        }
        let read = |unit: UnitRef<Reader>| {
            self.search_budget.update(|left| left.saturating_sub(unit.header.unit_length()));
            read(unit)
        };
        let search = || {
            let unit = self.own.parse(index)?;
            let unit = unit.unit_ref(&self.own.dwarf);
            let Some((file, index)) = self.split_files.complete(unit) else {
                return Some(read(unit));
            };
            Some(read(file.unit(index)?.raw.unit_ref(&file.dwarf)))
        };
        kept.get_or_init(|| search().unwrap_or_default())
    }
}
