//! The names of PostgreSQL's waits for locks. Their numbers change with each version, so the names
//! are taken from the tables in the server's own binary.

use std::cell::RefCell;
use std::rc::Rc;

use object::elf::Rela64;
use object::{LittleEndian as Le, pod};
use rperf_common::lock::postgres::class;
use rustc_hash::FxHashMap;

use crate::kernel::record::until_nul;
use crate::process::binary::{Binary, Proof};
use crate::process::elf::Elf;

const LONGEST_TABLE: usize = 256;
const LONGEST_NAME: usize = 64;

#[derive(Default)]
pub struct EventNames {
    /// By tranche.
    lightweight: Vec<Option<String>>,
    /// By the type of what is locked.
    heavyweight: Vec<Option<String>>,
}

/// A binary's constant words, and the texts that they may point to.
struct Constants {
    words: Vec<u64>,
    texts: Vec<u8>,
    texts_start: u64,
}

impl EventNames {
    /// All of a server's processes have one binary, so the last one's names are kept.
    pub fn of(binary: &Binary) -> Rc<Self> {
        thread_local!(static LAST: RefCell<Option<(Proof, Rc<EventNames>)>> = const { RefCell::new(None) });
        LAST.with_borrow_mut(|last| {
            last.take_if(|(proof, _)| *proof != binary.proof);
            let read = || (binary.proof.clone(), Self::read(binary).unwrap_or_default().into());
            last.get_or_insert_with(read).1.clone()
        })
    }

    fn read(binary: &Binary) -> Option<Self> {
        let symbols = binary.symbols();
        let single = symbols.variable_named("IndividualLWLockNames");
        let single = single.and_then(|address| symbols.variable_at(address));
        let count = single.map(|table| (table.addresses.end - table.addresses.start) as usize / 8);
        Some(Self::find(&Constants::read(binary.elf()?)?, count))
    }

    /// Before version 17, the names of the `single_locks` are in a table of their own.
    fn find(constants: &Constants, single_locks: Option<usize>) -> Self {
        let names = |start: usize| {
            let words = constants.words.iter().skip(start).take(LONGEST_TABLE);
            words.map(|word| constants.name_at(*word).map(String::from))
        };
        let is_tranche = |name: &Option<String>| {
            name.as_ref().is_some_and(|name| name.starts_with(char::is_uppercase))
        };
        let lightweight = || {
            let start = constants.position(["OidGen", "XidGen"])?.checked_sub(2)?;
            let tranches = constants.position(["XactBuffer", "Commit"])?;
            let single = names(start).take(single_locks.or(tranches.checked_sub(start))?);
            Some(single.chain(names(tranches).take_while(is_tranche)).collect())
        };
        let heavyweight = constants.position(["relation", "extend"]).map(|at| names(at).collect());
        Self {
            lightweight: lightweight().unwrap_or_default(),
            heavyweight: heavyweight.unwrap_or_default(),
        }
    }

    /// As `wait_event_type:wait_event` in `pg_stat_activity`.
    pub fn name(&self, event: u32) -> String {
        let number = event as u16;
        let (class, names) = match event >> 24 {
            class::LWLOCK => ("LWLock", &self.lightweight),
            class::LOCK => ("Lock", &self.heavyweight),
            _ => return "BufferPin:BufferPin".into(),
        };
        match names.get(usize::from(number)) {
            Some(Some(name)) => format!("{class}:{name}"),
            _ => format!("{class}:{number}"),
        }
    }
}

impl Constants {
    fn read(elf: &Elf) -> Option<Self> {
        let texts = elf.section(".rodata")?;
        let relocations = elf.read_named(".rela.dyn").unwrap_or_default();
        let relocations: &[Rela64<Le>] = pod::slice_from_all_bytes(&relocations).ok()?;
        let relocated: FxHashMap<_, _> = (relocations.iter())
            .map(|relocation| (relocation.r_offset.get(Le), relocation.r_addend.get(Le) as u64))
            .collect();
        // Tables of pointers are among the texts only where the program is not position-independent.
        let is_fixed = elf.segment_at(0).is_none();
        let tables = if is_fixed { texts } else { elf.section(".data.rel.ro")? };
        let word = |(index, bytes): (usize, &[u8; 8])| {
            let address = tables.sh_addr.get(Le).wrapping_add(8 * index as u64);
            relocated.get(&address).copied().unwrap_or(u64::from_le_bytes(*bytes))
        };
        let words = elf.read(tables)?.as_chunks().0.iter().enumerate().map(word).collect();
        Some(Self { words, texts: elf.read(texts)?, texts_start: texts.sh_addr.get(Le) })
    }

    fn bytes_at(&self, address: u64) -> &[u8] {
        let rest = self.texts.get(address.wrapping_sub(self.texts_start) as usize..);
        rest.map_or(&[], |rest| &rest[..rest.len().min(LONGEST_NAME)])
    }

    fn name_at(&self, address: u64) -> Option<&str> {
        let name = until_nul(self.bytes_at(address));
        let is_name = !name.is_empty() && name.iter().all(u8::is_ascii_alphanumeric);
        str::from_utf8(name).ok().filter(|_| is_name)
    }

    /// The index of the first of two words in a row that point to texts with these starts.
    fn position(&self, starts: [&str; 2]) -> Option<usize> {
        let points_to = |word: u64, start: &str| self.bytes_at(word).starts_with(start.as_bytes());
        let mut pairs = self.words.windows(2);
        pairs.position(|pair| points_to(pair[0], starts[0]) && points_to(pair[1], starts[1]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A dash is a null pointer.
    fn constants(names: &str) -> Constants {
        let text = names.replace(' ', "\0");
        let address = |name: &str| 4096 + (name.as_ptr() as usize - names.as_ptr() as usize) as u64;
        let words = names.split(' ').map(|name| if name == "-" { 0 } else { address(name) });
        Constants { words: words.collect(), texts: text.into(), texts_start: 4096 }
    }

    #[test]
    fn both_layouts_of_the_tables_are_read() {
        let old = "XactBuffer CommitTsBuffer relation extend - ShmemIndex OidGen XidGen - WALWrite";
        let new = "- ShmemIndex OidGen XidGen - WALWrite XactBuffer CommitTsBuffer relation extend";
        for (tables, single_locks) in [(old, Some(6)), (new, None)] {
            let names = EventNames::find(&constants(tables), single_locks);
            assert_eq!(
                [0x100_0005, 0x100_0007, 0x100_0008, 0x300_0001].map(|event| names.name(event)),
                ["LWLock:WALWrite", "LWLock:CommitTsBuffer", "LWLock:8", "Lock:extend"]
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(64))]

        #[test]
        fn damaged_tables_cost_only_names(
            words in prop::collection::vec(4090..4160u64, 0..400),
            single_locks: Option<usize>,
            number: u16,
        ) {
            let constants = Constants { words, ..constants("OidGen XidGen XactBuffer Commit") };
            let name = EventNames::find(&constants, single_locks).name(1 << 24 | u32::from(number));
            prop_assert!(name.starts_with("LWLock:"));
        }
    }
}
