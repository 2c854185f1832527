//! What the loader puts in the slots of a binary's global offset table (GOT).

use object::elf::{self, Rela64, Sym64};
use object::{LittleEndian as Le, pod};

use super::demangle::LONGEST_NAME;
use super::elf::{Elf, holds};
use crate::kernel::record::until_nul;

/// Both lists are in order of slot.
#[derive(Default)]
pub struct Slots {
    /// With the address in this binary that each points to.
    pointers: Vec<(u64, u64)>,
    /// With where each one's symbol has its name in `names`.
    imports: Vec<(u64, usize)>,
    names: Vec<u8>,
}

impl Slots {
    pub fn read(elf: &Elf) -> Self {
        let read = |name| elf.read_named(name).unwrap_or_default();
        let mut slots = Self { names: read(".dynstr"), ..Self::default() };
        let symbols = read(".dynsym");
        let symbols: &[Sym64<Le>] = pod::slice_from_all_bytes(&symbols).unwrap_or_default();
        let tables = [elf.section(".got"), elf.section(".got.plt")];
        for bytes in [".rela.dyn", ".rela.plt"].map(read) {
            for relocation in pod::slice_from_all_bytes::<Rela64<Le>>(&bytes).unwrap_or_default() {
                let slot = relocation.r_offset.get(Le);
                if !tables.iter().flatten().any(|table| holds(table, slot)) {
                    continue;
                }
                if let elf::R_X86_64_RELATIVE | elf::R_AARCH64_RELATIVE =
                    relocation.r_type(Le, false)
                {
                    slots.pointers.push((slot, relocation.r_addend.get(Le) as u64));
                } else if let Some(symbol) = symbols.get(relocation.r_sym(Le, false) as usize) {
                    slots.imports.push((slot, symbol.st_name.get(Le) as usize));
                }
            }
        }
        slots.pointers.sort_unstable();
        slots.imports.sort_unstable();
        slots
    }

    pub fn pointer_in(&self, slot: u64) -> Option<u64> {
        find(&self.pointers, slot)
    }

    pub fn import_in(&self, slot: u64) -> Option<&[u8]> {
        let name = self.names.get(find(&self.imports, slot)?..)?;
        Some(until_nul(&name[..name.len().min(LONGEST_NAME)])).filter(|name| !name.is_empty())
    }
}

fn find<T: Copy>(sorted: &[(u64, T)], slot: u64) -> Option<T> {
    Some(sorted[sorted.binary_search_by_key(&slot, |(slot, _)| *slot).ok()?].1)
}
