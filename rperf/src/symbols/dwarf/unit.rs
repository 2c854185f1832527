//! The units of one file, each parsed when it is first needed.

use std::cell::OnceCell;

use gimli::{DebugInfoOffset, DebugTypeSignature, UnitHeader, UnitOffset, UnitType};
use rustc_hash::FxHashMap;

use super::lines::LineTable;
use super::outline::Outline;
use super::section::Reader;

pub type Dwarf = gimli::Dwarf<Reader>;

/// A unit takes as little as 11 bytes in the file.
const MOST_UNITS: usize = 1 << 20;

/// The DWARF of a binary, of the file that `dwz` shares between binaries, or of one split unit.
pub struct DwarfFile {
    pub dwarf: Dwarf,
    /// Those of `.debug_info` in order, then those of `.debug_types`.
    headers: Vec<UnitHeader<Reader>>,
    units: Vec<OnceCell<Option<Box<Unit>>>>,
    type_units: FxHashMap<DebugTypeSignature, (usize, UnitOffset)>,
}

pub struct Unit {
    pub raw: gimli::Unit<Reader>,
    pub outline: OnceCell<Outline>,
    pub lines: OnceCell<LineTable>,
    /// For a skeleton: the file that has its entries, and the index of their unit.
    pub split: OnceCell<Option<(DwarfFile, usize)>>,
}

impl Unit {
    fn new(raw: gimli::Unit<Reader>) -> Box<Self> {
        let (outline, lines, split) = Default::default();
        Box::new(Self { raw, outline, lines, split })
    }
}

impl DwarfFile {
    pub fn new(dwarf: Dwarf) -> Self {
        let of_types = dwarf.type_units().map_while(Result::ok);
        let headers = dwarf.units().map_while(Result::ok).chain(of_types).take(MOST_UNITS);
        let headers: Vec<_> = headers.collect();
        let type_units = headers.iter().enumerate().filter_map(|(index, header)| {
            let (UnitType::Type { type_signature, type_offset }
            | UnitType::SplitType { type_signature, type_offset }) = header.type_()
            else {
                return None;
            };
            Some((type_signature, (index, type_offset)))
        });
        let units = headers.iter().map(|_| OnceCell::new()).collect();
        Self { dwarf, units, type_units: type_units.collect(), headers }
    }

    /// The file, with the index of the unit that completes `skeleton`, if it has that unit.
    pub fn completing(dwarf: Dwarf, skeleton: &gimli::Unit<Reader>) -> Option<(Self, usize)> {
        let file = Self::new(dwarf);
        let mut units = (0..file.unit_count()).filter_map(|at| Some((at, file.parse(at)?)));
        let (index, mut raw) = units.find(|(_, raw)| raw.dwo_id == skeleton.dwo_id)?;
        raw.copy_relocated_attributes(skeleton);
        file.units[index].get_or_init(|| Some(Unit::new(raw)));
        Some((file, index))
    }

    pub fn unit_count(&self) -> usize {
        self.headers.len()
    }

    pub fn unit(&self, index: usize) -> Option<&Unit> {
        self.units[index].get_or_init(|| self.parse(index).map(Unit::new)).as_deref()
    }

    pub fn is_parsed(&self, index: usize) -> bool {
        self.units[index].get().is_some()
    }

    /// For one use, after which it takes no memory.
    pub fn parse(&self, index: usize) -> Option<gimli::Unit<Reader>> {
        self.dwarf.unit(self.headers[index].clone()).ok()
    }

    /// The index of the unit that holds an offset of `.debug_info`.
    pub fn unit_holding(&self, offset: DebugInfoOffset) -> Option<usize> {
        let is_below = |header: &UnitHeader<Reader>| {
            header.debug_info_offset().is_some_and(|start| start <= offset)
        };
        self.headers.partition_point(is_below).checked_sub(1)
    }

    pub fn locate(&self, offset: DebugInfoOffset) -> Option<(usize, UnitOffset)> {
        let index = self.unit_holding(offset)?;
        Some((index, offset.to_unit_offset(&self.headers[index])?))
    }

    pub fn locate_type(&self, signature: DebugTypeSignature) -> Option<(usize, UnitOffset)> {
        self.type_units.get(&signature).copied()
    }
}
