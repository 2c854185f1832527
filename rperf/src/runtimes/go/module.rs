//! Finds a Go binary's `runtime.firstmoduledata`, which leads to its tables.
//!
//! Neither has a symbol once the binary is stripped, and in a position-independent one the
//! tables have no section of their own either.

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{self, Rela64};

use super::image::Image;
use super::pclntab::{Format, Module, Pclntab};
use crate::process::elf::{Elf, Section};

/// The words of `moduledata` that are looked at.
const WORDS: usize = 48;
const TEXT: usize = 22;
const RELOCATIONS_AT_ONCE: u64 = 4096 * size_of::<Rela64<Le>>() as u64;

pub fn is_go(elf: &Elf) -> bool {
    [".go.buildinfo", ".gopclntab", ".noptrdata"].iter().any(|name| elf.section(name).is_some())
}

/// `None` if the tables are damaged, or of a format that is not known.
pub fn read_tables(elf: &Elf) -> Option<Pclntab> {
    let is_loaded = |section: &&Section| {
        section.sh_flags.get(Le) & u64::from(elf::SHF_ALLOC) != 0
            && section.sh_type.get(Le) != elf::SHT_NOBITS
    };
    let sections = elf.sections.iter().filter(is_loaded);
    let file = elf.file.clone();
    let image = Image::new(
        sections.map(|section| (addresses(section), section.sh_offset.get(Le))).collect(),
        file.size(),
        Box::new(move |offset, length| file.read(offset, length)),
    );
    // From Go 1.26 it has its own section, and the functions' data lies among the tables.
    let (home, tables) = match elf.section(".go.module") {
        Some(section) => (section, elf.section(".gopclntab").map(addresses)),
        None => (elf.section(".noptrdata")?, None),
    };
    let mut words: Vec<u64> =
        elf.read(home)?.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect();
    let module = find(&image, &words, tables.as_ref()).or_else(|| {
        relocate(elf, home.sh_addr.get(Le), &mut words);
        find(&image, &words, tables.as_ref())
    })?;
    Pclntab::new(image, module)
}

fn addresses(section: &Section) -> Range<u64> {
    let start = section.sh_addr.get(Le);
    start..start.saturating_add(section.sh_size.get(Le))
}

/// It starts with a pointer to the tables' header, and a slice of the names just behind that.
pub fn find(image: &Image, words: &[u64], tables: Option<&Range<u64>>) -> Option<Module> {
    let is_plausible =
        |it: &&[u64]| (64..=256).contains(&it[1].wrapping_sub(it[0])) && it[2] == it[3];
    words.windows(WORDS).filter(is_plausible).find_map(|words| {
        let [magic, sizes] = image.value::<[u32; 2]>(words[0])?;
        let (format, function_data) = match magic {
            0xffff_fff0 => (Format::Go118, 38),
            0xffff_fff1 => (Format::Go120, 40),
            _ => return None,
        };
        let [0, 0, quantum @ (1 | 4), 8] = sizes.to_le_bytes() else { return None };
        // Go 1.27 moved it further on. Before it lies the end of the types, which may be where the
        // tables start.
        let later = &words[function_data..];
        let among_tables =
            tables.and_then(|tables| later.iter().find(|word| tables.contains(word)));
        Some(Module {
            format,
            quantum,
            function_count: image.value(words[0].checked_add(8)?)?,
            names: words[1],
            units: words[4],
            files: words[7],
            values: words[10],
            functions: words[13],
            text: words[TEXT],
            function_data: *among_tables.unwrap_or(&words[function_data]),
        })
    })
}

/// Some linkers leave it to the loader to fill in the pointers of the words at `start`.
fn relocate(elf: &Elf, start: u64, words: &mut [u64]) {
    for table in elf.sections.iter().filter(|section| section.sh_type.get(Le) == elf::SHT_RELA) {
        let (offset, size) = (table.sh_offset.get(Le), table.sh_size.get(Le));
        let pieces = (0..size).step_by(RELOCATIONS_AT_ONCE as usize).map_while(|done| {
            elf.file.read(offset.checked_add(done)?, RELOCATIONS_AT_ONCE.min(size - done))
        });
        for piece in pieces {
            for relocation in piece.chunks_exact(size_of::<Rela64<Le>>()) {
                let [address, _, addend]: [u64; 3] = bytemuck::pod_read_unaligned(relocation);
                if let Some(word) = words.get_mut((address.wrapping_sub(start) / 8) as usize) {
                    *word = addend;
                }
            }
        }
    }
}
