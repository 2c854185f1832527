//! Quick passes over all entries of a unit, which tell where its functions, globals and classes are.

use std::hash::BuildHasher;
use std::ops::Range;

use gimli::{
    Abbreviation, AttributeValue, DwAt, EntriesRaw, Expression, Operation, Reader as _, UnitOffset,
    UnitRef, constants as dw,
};
use rustc_hash::FxBuildHasher;

use super::section::Reader;

const MOST_RANGES: usize = 1 << 16;

/// What is needed of a unit whose code is named.
#[derive(Default)]
pub struct Outline {
    /// In order of address.
    functions: Vec<(Range<u64>, UnitOffset)>,
    /// The outermost namespaces, by the offsets of the entries in them.
    pub namespaces: Vec<Range<usize>>,
}

impl Outline {
    pub fn read(unit: UnitRef<Reader>) -> Self {
        let mut outline = Self::default();
        scan(unit, |offset, depth, abbreviation, _| {
            if depth == 1 {
                if let Some(last) = outline.namespaces.last_mut() {
                    last.end = last.end.min(offset.0);
                }
                if abbreviation.tag() == dw::DW_TAG_namespace {
                    outline.namespaces.push(offset.0..usize::MAX);
                }
            }
            if abbreviation.tag() == dw::DW_TAG_subprogram
                && (has(abbreviation, dw::DW_AT_low_pc) || has(abbreviation, dw::DW_AT_ranges))
            {
                let ranges = code_ranges(unit.die_ranges(&unit.entry(offset).ok()?).ok());
                outline.functions.extend(ranges.into_iter().map(|range| (range, offset)));
            }
            Some(())
        });
        outline.functions.sort_by_key(|(range, _)| range.start);
        outline
    }

    pub fn function_at(&self, address: u64) -> Option<UnitOffset> {
        let below = self.functions.partition_point(|(range, _)| range.start <= address);
        let (range, offset) = self.functions[..below].last()?;
        range.contains(&address).then_some(*offset)
    }
}

/// Without the code that the linker discarded, to which it gives address 0.
pub fn code_ranges(ranges: Option<gimli::RangeIter<Reader>>) -> Vec<Range<u64>> {
    let Some(mut ranges) = ranges else { return Vec::new() };
    let ranges = std::iter::from_fn(|| ranges.next().ok()?).take(MOST_RANGES);
    ranges.map(|range| range.begin..range.end).filter(|range| range.start != 0).collect()
}

/// The variables that have a fixed address, in order of address.
pub fn globals(unit: UnitRef<Reader>) -> Vec<(u64, UnitOffset)> {
    let mut globals = Vec::new();
    scan(unit, |offset, _, abbreviation, entries| {
        if abbreviation.tag() == dw::DW_TAG_variable {
            let location = attribute(abbreviation, entries, dw::DW_AT_location)?.exprloc_value()?;
            globals.push((fixed_address(unit, location)?, offset));
        }
        Some(())
    });
    globals.sort_unstable();
    globals
}

/// The classes that are defined and not just declared, by the hash of their name.
pub fn classes(unit: UnitRef<Reader>) -> Vec<(u64, UnitOffset)> {
    let mut classes = Vec::new();
    scan(unit, |offset, _, abbreviation, entries| {
        if matches!(abbreviation.tag(), dw::DW_TAG_class_type | dw::DW_TAG_structure_type)
            && has(abbreviation, dw::DW_AT_byte_size)
        {
            let name = unit.attr_string(attribute(abbreviation, entries, dw::DW_AT_name)?).ok()?;
            classes.push((name_hash(&name.to_slice().ok()?), offset));
        }
        Some(())
    });
    classes
}

pub fn name_hash(name: &[u8]) -> u64 {
    FxBuildHasher.hash_one(name)
}

/// Shows `visit` each entry, with its depth and a reader at its attributes, up to any damage.
fn scan(
    unit: UnitRef<Reader>,
    mut visit: impl FnMut(UnitOffset, isize, &Abbreviation, &EntriesRaw<Reader>) -> Option<()>,
) -> Option<()> {
    let mut entries = unit.entries_raw(None).ok()?;
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        if let Some(abbreviation) = entries.read_abbreviation().ok()? {
            visit(offset, depth, abbreviation, &entries);
            entries.skip_attributes(abbreviation.attributes()).ok()?;
        }
    }
    Some(())
}

fn has(abbreviation: &Abbreviation, name: DwAt) -> bool {
    abbreviation.attributes().iter().any(|attribute| attribute.name() == name)
}

fn attribute(
    abbreviation: &Abbreviation,
    entries: &EntriesRaw<Reader>,
    name: DwAt,
) -> Option<AttributeValue<Reader>> {
    let attributes = abbreviation.attributes();
    let index = attributes.iter().position(|attribute| attribute.name() == name)?;
    let mut entries = entries.clone();
    entries.skip_attributes(&attributes[..index]).ok()?;
    Some(entries.read_attribute(attributes[index]).ok()?.value())
}

/// `None` for a variable in a register, on the stack, in thread-local storage or in pieces.
fn fixed_address(unit: UnitRef<Reader>, location: Expression<Reader>) -> Option<u64> {
    let mut operations = location.operations(unit.encoding());
    let mut address = match operations.next().ok()?? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    while let Some(operation) = operations.next().ok()? {
        let Operation::PlusConstant { value } = operation else { return None };
        address = address.checked_add(value)?;
    }
    (address != 0).then_some(address)
}
