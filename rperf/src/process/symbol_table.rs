//! A binary's ELF symbols, by address.

use std::ops::Range;

use object::elf::{self, Sym64};
use object::{LittleEndian as Le, pod};

use super::contain::contained;
use super::demangle::LONGEST_NAME;
use super::elf::Elf;
use crate::kernel::record::until_nul;

struct StoredSymbol {
    addresses: Range<u64>,
    name: usize,
}

pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub addresses: Range<u64>,
}

#[derive(Default)]
pub struct SymbolTable {
    functions: Vec<StoredSymbol>,
    variables: Vec<StoredSymbol>,
    names: Vec<u8>,
}

impl SymbolTable {
    /// Reads the fullest table of a binary and its debug file.
    pub fn read<'a>(files: impl Iterator<Item = &'a Elf> + Clone) -> Self {
        let of_kind = |kind| files.clone().find_map(|elf| Self::read_kind(elf, kind));
        of_kind(elf::SHT_SYMTAB).unwrap_or_else(|| {
            let mut table = of_kind(elf::SHT_DYNSYM).unwrap_or_default();
            let mini = contained(|| files.clone().next()?.mini_debug_info());
            table.add(
                mini.and_then(|mini| Self::read_kind(&mini, elf::SHT_SYMTAB)).unwrap_or_default(),
            );
            table
        })
    }

    /// Of two symbols at one address, the one that was there stays.
    fn add(&mut self, mut other: Self) {
        for (own, more) in
            [(&mut self.functions, other.functions), (&mut self.variables, other.variables)]
        {
            own.extend(
                more.into_iter()
                    .map(|entry| StoredSymbol { name: entry.name + self.names.len(), ..entry }),
            );
            own.sort_by_key(|entry| entry.addresses.start);
            own.dedup_by_key(|entry| entry.addresses.start);
        }
        self.names.append(&mut other.names);
    }

    fn read_kind(elf: &Elf, kind: u32) -> Option<Self> {
        let section = elf.sections.iter().find(|section| section.sh_type.get(Le) == kind)?;
        let names = elf.read(elf.sections.get(section.sh_link.get(Le) as usize)?)?;
        let bytes = elf.read(section)?;
        let symbols: &[Sym64<Le>] = pod::slice_from_all_bytes(&bytes).ok()?;
        let entries = |kinds: &[u8]| {
            let defined = symbols.iter().filter(|symbol| {
                kinds.contains(&symbol.st_type()) && symbol.st_shndx.get(Le) != elf::SHN_UNDEF
            });
            let entries = defined.filter_map(|symbol| {
                let (start, size) = (symbol.st_value.get(Le), symbol.st_size.get(Le));
                let name = symbol.st_name.get(Le) as usize;
                let addresses = start..start.checked_add(size)?;
                (size > 0 && *names.get(name)? != 0).then_some(StoredSymbol { addresses, name })
            });
            // Of aliases, keep the public one: `malloc`, not `__libc_malloc`.
            let oddness = |entry: &StoredSymbol| {
                let name = until_nul(&names[entry.name..names.len().min(entry.name + 64)]);
                (name.iter().take_while(|byte| **byte == b'_').count(), name.starts_with(b"__GI_"))
            };
            let mut entries: Vec<_> = entries.collect();
            entries.sort_by(|a, b| {
                (a.addresses.start.cmp(&b.addresses.start))
                    .then_with(|| oddness(a).cmp(&oddness(b)))
            });
            entries.dedup_by_key(|entry| entry.addresses.start);
            entries
        };
        let functions = entries(&[elf::STT_FUNC, elf::STT_GNU_IFUNC]);
        Some(Self { functions, variables: entries(&[elf::STT_OBJECT]), names })
    }

    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.containing(&self.functions, address)
    }

    pub fn variable_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.containing(&self.variables, address)
    }

    /// The address at link time. It searches all variables.
    pub fn variable_named(&self, name: &str) -> Option<u64> {
        let is_named = |entry: &&StoredSymbol| {
            let rest = self.names[entry.name..].strip_prefix(name.as_bytes());
            rest.is_some_and(|rest| matches!(rest, [0 | b'@', ..]))
        };
        self.variables.iter().find(is_named).map(|entry| entry.addresses.start)
    }

    /// The address at link time of the first variable whose mangled name has `part`.
    pub fn variable_containing(&self, part: &str) -> Option<u64> {
        let has_part = |entry: &&StoredSymbol| {
            str::from_utf8(self.name_of(entry)).is_ok_and(|name| name.contains(part))
        };
        self.variables.iter().find(has_part).map(|entry| entry.addresses.start)
    }

    fn name_of(&self, entry: &StoredSymbol) -> &[u8] {
        until_nul(&self.names[entry.name..self.names.len().min(entry.name + LONGEST_NAME)])
    }

    /// Never the merely nearest symbol, which in a stripped binary is an unrelated one.
    fn containing(&self, entries: &[StoredSymbol], address: u64) -> Option<Symbol<'_>> {
        let below = &entries[..entries.partition_point(|entry| entry.addresses.start <= address)];
        let entry = below.last().filter(|entry| entry.addresses.contains(&address))?;
        Some(Symbol { name: self.name_of(entry), addresses: entry.addresses.clone() })
    }
}
