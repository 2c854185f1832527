//! A compiled function: the calls that were inlined into it, and where its variables live.

use std::ops::Range;

use gimli::{
    AttributeValue, Expression, LocationListsOffset, RawLocListEntry, UnitOffset, constants as dw,
};

use super::die::Die;
use super::outline::code_ranges;
use super::section::Reader;
use crate::process::demangle::demangle;

const MOST_INLINED: usize = 64;
const MOST_LOCATIONS: usize = 1 << 18;

/// One function at an address, which may be inlined into the next.
pub struct SourceFrame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub struct Function<'a>(pub(super) Die<'a>);

/// Where a parameter or local variable is during some instructions.
pub struct Local {
    pub addresses: Range<u64>,
    pub location: Expression<Reader>,
    /// Whether the compiler followed the value, and did not just give its place for a whole scope.
    pub is_tracked: bool,
    offset: UnitOffset,
}

/// A copy of a function's body inside another's.
pub(super) struct InlinedCall {
    depth: isize,
    addresses: Vec<Range<u64>>,
    offset: UnitOffset,
}

impl<'a> Function<'a> {
    pub fn die(&self) -> &Die<'a> {
        &self.0
    }

    /// Its code. The first range starts at its entry.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        ranges_of(&self.0)
    }

    pub fn variable(&self, local: &Local) -> Option<Die<'a>> {
        self.0.at(local.offset)
    }

    /// Its own, and those of the calls that were inlined into it.
    pub fn locals(&self) -> Vec<Local> {
        let (mut locals, mut scopes) = (Vec::new(), vec![(0, self.ranges())]);
        for (depth, die) in self.descendants() {
            while scopes.pop_if(|(outer, _)| *outer >= depth).is_some() {}
            let room = MOST_LOCATIONS - locals.len();
            let local = |addresses, location, is_tracked| Local {
                addresses,
                location,
                is_tracked,
                offset: die.raw().offset(),
            };
            match (die.tag(), die.value(dw::DW_AT_location)) {
                (dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine, _) => {
                    scopes.push((depth, ranges_of(&die)))
                }
                (dw::DW_TAG_variable | dw::DW_TAG_formal_parameter, Some(location)) => {
                    if let AttributeValue::Exprloc(location) = location {
                        let scope = scopes.last().into_iter().flat_map(|(_, ranges)| ranges);
                        locals.extend(
                            scope.take(room).map(|at| local(at.clone(), location.clone(), false)),
                        );
                    } else if let Ok(Some(list)) = die.unit().attr_locations_offset(location) {
                        locals.extend(
                            location_list(&die, list)
                                .take(room)
                                .map(|(at, it)| local(at, it, true)),
                        );
                    }
                }
                _ => {}
            }
        }
        locals
    }

    /// A call comes before those that are inlined into it.
    pub(super) fn inlined_calls(&self) -> Vec<InlinedCall> {
        let calls =
            self.descendants().filter(|(_, die)| die.tag() == dw::DW_TAG_inlined_subroutine);
        let call = |(depth, die): (isize, Die)| InlinedCall {
            depth,
            addresses: ranges_of(&die),
            offset: die.raw().offset(),
        };
        calls.map(call).collect()
    }

    /// The function itself, then those of its `calls` that hold `address`, outermost first.
    pub(super) fn nested_at(&self, calls: &[InlinedCall], address: u64) -> Vec<Die<'a>> {
        let mut depth = 0;
        let holding = calls.iter().filter(|call| {
            let holds = call.depth > depth && call.addresses.iter().any(|at| at.contains(&address));
            depth = if holds { call.depth } else { depth };
            holds
        });
        let holding = holding.filter_map(|call| self.0.at(call.offset));
        std::iter::once(self.0.clone()).chain(holding).take(MOST_INLINED).collect()
    }

    /// Each with its depth below the function. Functions that are declared inside it are left out.
    fn descendants(&self) -> impl Iterator<Item = (isize, Die<'a>)> {
        let mut cursor = self.0.unit().unit.entries_at_offset(self.0.raw().offset()).ok();
        cursor.take_if(|cursor| cursor.next_entry().is_err());
        let all = std::iter::from_fn(move || {
            let raw = cursor.as_mut()?.next_dfs().ok()??;
            (raw.depth() > 0).then(|| (raw.depth(), self.0.with(raw.clone())))
        });
        let mut inner_function = None;
        all.fuse().filter(move |(depth, die)| {
            inner_function.take_if(|outer| *outer >= *depth);
            if die.tag() == dw::DW_TAG_subprogram {
                inner_function.get_or_insert(*depth);
            }
            inner_function.is_none()
        })
    }
}

/// GCC gives an empty range to a variable that lives between two instructions, as do most of an
/// inlined function's. gimli would leave those out; here they get the instruction that follows.
fn location_list<'a>(
    die: &Die<'a>,
    list: LocationListsOffset,
) -> impl Iterator<Item = (Range<u64>, Expression<Reader>)> + use<'a> {
    use RawLocListEntry::*;
    let (unit, mut base) = (die.unit(), die.unit().low_pc);
    let mut entries = unit.raw_locations(list).ok();
    let entries = std::iter::from_fn(move || entries.as_mut()?.next().ok()?);
    entries.take(MOST_LOCATIONS).filter_map(move |entry| {
        let (start, length, location) = match entry {
            BaseAddress { addr } => {
                base = addr;
                return None;
            }
            BaseAddressx { addr } => {
                base = unit.address(addr).ok()?;
                return None;
            }
            AddressOrOffsetPair { begin, end, data } | OffsetPair { begin, end, data } => {
                (base.checked_add(begin)?, end.checked_sub(begin)?, data)
            }
            StartEnd { begin, end, data } => (begin, end.checked_sub(begin)?, data),
            StartLength { begin, length, data } => (begin, length, data),
            StartxLength { begin, length, data } => (unit.address(begin).ok()?, length, data),
            StartxEndx { begin, end, data } => {
                let start = unit.address(begin).ok()?;
                (start, unit.address(end).ok()?.checked_sub(start)?, data)
            }
            DefaultLocation { .. } => return None,
        };
        Some((start..start.checked_add(length.max(1))?, location))
    })
}

fn ranges_of(die: &Die) -> Vec<Range<u64>> {
    code_ranges(die.unit().die_ranges(die.raw()).ok())
}

/// With its class and namespace, where the compiler recorded a symbol's name for it.
pub(super) fn function_name(function: &Die) -> Option<String> {
    let attributes = [dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name, dw::DW_AT_name];
    let name = function.origins().find_map(|die| attributes.iter().find_map(|it| die.string(*it)));
    name.map(|name| demangle(&name))
}
