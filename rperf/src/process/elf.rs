//! The headers of a 64-bit little-endian ELF file, and its sections on demand.

use std::io::{Cursor, Read};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use object::elf::{self, CompressionHeader64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, NoteIterator};
use object::{LittleEndian as Le, Pod, pod};
use xz4rust::{XzDecoder, XzReader};

use super::files::{LARGEST_READ, RegularFile, room_for};
use crate::decode::Architecture;
use crate::kernel::record::until_nul;

/// For section names and notes.
const LARGEST_TABLE: u64 = 1 << 20;
const LARGEST_MINI_DEBUG_INFO: usize = 128 << 20;
const XZ_BUFFER: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

pub type Section = SectionHeader64<Le>;

/// A part of the file that is loaded into memory.
pub struct Segment {
    pub address: u64,
    pub file_size: u64,
    offset: u64,
    memory_size: u64,
    executable: bool,
}

pub struct Elf {
    pub file: Arc<RegularFile>,
    pub build_id: Option<Vec<u8>>,
    pub architecture: Option<Architecture>,
    /// Whether it is always loaded at its addresses at link time.
    pub is_fixed: bool,
    pub sections: Vec<Section>,
    segments: Vec<Segment>,
    names: Vec<u8>,
}

fn table<T: Pod>(file: &RegularFile, offset: u64, count: u16) -> Option<Vec<T>> {
    let bytes = file.read(offset, u64::from(count) * size_of::<T>() as u64)?;
    pod::slice_from_all_bytes(&bytes).ok().map(<[T]>::to_vec)
}

pub fn holds(section: &Section, address: u64) -> bool {
    address.wrapping_sub(section.sh_addr.get(Le)) < section.sh_size.get(Le)
}

impl Elf {
    pub fn parse(file: Arc<RegularFile>) -> Option<Self> {
        let header = *table::<FileHeader64<Le>>(&file, 0, 1)?.first()?;
        if !header.is_supported() || !header.is_little_endian() {
            return None;
        }
        let programs: Vec<ProgramHeader64<Le>> =
            table(&file, header.e_phoff(Le), header.e_phnum(Le))?;
        let sections: Vec<Section> =
            table(&file, header.e_shoff(Le), header.e_shnum(Le)).unwrap_or_default();
        let loaded = programs.iter().filter(|program| program.p_type.get(Le) == elf::PT_LOAD);
        let segments = loaded.map(|program| Segment {
            address: program.p_vaddr.get(Le),
            file_size: program.p_filesz.get(Le),
            offset: program.p_offset.get(Le),
            memory_size: program.p_memsz.get(Le),
            executable: program.p_flags.get(Le) & elf::PF_X != 0,
        });
        let small = |section: &Section| {
            file.read(section.sh_offset.get(Le), section.sh_size.get(Le).min(LARGEST_TABLE))
        };
        let names = sections.get(usize::from(header.e_shstrndx(Le))).and_then(small);
        let notes = sections.iter().filter(|section| section.sh_type.get(Le) == elf::SHT_NOTE);
        let build_id = notes
            .take(16)
            .find_map(|notes| build_id_in_notes(&small(notes)?, notes.sh_addralign.get(Le)));
        let (segments, names) = (segments.collect(), names.unwrap_or_default());
        let architecture = Architecture::of_elf(header.e_machine(Le));
        let is_fixed = header.e_type(Le) == elf::ET_EXEC;
        Some(Self { file, build_id, architecture, is_fixed, sections, segments, names })
    }

    /// The address at link time of a file offset in, or in the page before, the code.
    pub fn code_address(&self, offset: u64) -> Option<u64> {
        let mut code = self.segments.iter().filter(|segment| segment.executable);
        let segment = code.find(|code| offset < code.offset.saturating_add(code.file_size))?;
        Some(segment.address.wrapping_add(offset).wrapping_sub(segment.offset))
    }

    /// The bytes of the code at some addresses at link time.
    pub fn code(&self, addresses: &Range<u64>) -> Option<Vec<u8>> {
        self.file
            .read(self.code_offset(addresses.start)?, addresses.end.checked_sub(addresses.start)?)
    }

    pub fn code_offset(&self, address: u64) -> Option<u64> {
        let segment = self.segment_at(address).filter(|segment| segment.executable)?;
        segment.offset.checked_add(address - segment.address)
    }

    /// The address at link time of a mapping that starts at `offset`. Where two segments share that
    /// page, it is taken to be the first's.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let mut segments = self.segments.iter();
        let segment = segments.find(|it| offset < it.offset.saturating_add(it.file_size))?;
        Some(segment.address.wrapping_add(offset).wrapping_sub(segment.offset))
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| {
            address.checked_sub(segment.address).is_some_and(|into| into < segment.memory_size)
        })
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections_named(name).next()
    }

    pub fn sections_named(&self, name: &str) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(move |section| {
            let rest = self.names.get(section.sh_name.get(Le) as usize..).unwrap_or_default();
            section.sh_type.get(Le) != elf::SHT_NOBITS
                && rest.strip_prefix(name.as_bytes()).is_some_and(|end| end.first() == Some(&0))
        })
    }

    /// Whether `address` is in a stub that jumps to another file's function.
    pub fn is_stub(&self, address: u64) -> bool {
        [".plt", ".plt.sec", ".plt.got", ".iplt"]
            .iter()
            .filter_map(|name| self.section(name))
            .any(|stubs| holds(stubs, address))
    }

    pub fn read_named(&self, name: &str) -> Option<Vec<u8>> {
        self.read(self.section(name)?)
    }

    /// The section's bytes, decompressed.
    pub fn read(&self, section: &Section) -> Option<Vec<u8>> {
        read_section(&self.file, section)
    }

    /// What the header of a compressed section promises, if that is within the limit.
    pub fn decompressed_size(&self, section: &Section) -> Option<u64> {
        let header = table::<CompressionHeader64<Le>>(&self.file, section.sh_offset.get(Le), 1)?;
        Some(header.first()?.ch_size.get(Le)).filter(|size| *size <= LARGEST_READ)
    }

    /// MiniDebugInfo: an ELF file, compressed with xz, that has the symbols which `.dynsym` lacks.
    pub fn mini_debug_info(&self) -> Option<Self> {
        let compressed = Cursor::new(self.read_named(".gnu_debugdata")?);
        let decoder = XzDecoder::in_heap_with_alloc_dict_size(0, LARGEST_MINI_DEBUG_INFO);
        let plain = XzReader::new_with_buffer_size_and_decoder(compressed, XZ_BUFFER, decoder);
        Self::parse(RegularFile::copy_of(plain.take(LARGEST_MINI_DEBUG_INFO as u64))?.into())
    }

    /// A section that holds a file's name, and after it something to check that file by.
    pub fn link(&self, section: &str) -> Option<(Vec<u8>, Vec<u8>)> {
        let bytes = self.read_named(section)?;
        let name = until_nul(&bytes);
        Some((name.to_vec(), bytes.get(name.len() + 1..)?.to_vec()))
    }
}

pub fn read_section(file: &RegularFile, section: &Section) -> Option<Vec<u8>> {
    let bytes = file.read(section.sh_offset.get(Le), section.sh_size.get(Le))?;
    let is_compressed = section.sh_flags.get(Le) & u64::from(elf::SHF_COMPRESSED) != 0;
    if is_compressed { decompress(&bytes) } else { Some(bytes) }
}

pub fn build_id_in_notes(notes: &[u8], alignment: u64) -> Option<Vec<u8>> {
    let notes = NoteIterator::<FileHeader64<Le>>::new(Le, alignment, notes).ok()?;
    let note = notes
        .map_while(Result::ok)
        .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(Le) == elf::NT_GNU_BUILD_ID)?;
    Some(note.desc().to_vec())
}

/// Never produces more than the header promises, whatever the stream holds.
fn decompress(bytes: &[u8]) -> Option<Vec<u8>> {
    let (header, stream) = pod::from_bytes::<CompressionHeader64<Le>>(bytes).ok()?;
    let size = header.ch_size.get(Le);
    let mut plain = room_for(size)?;
    plain.clear();
    match header.ch_type.get(Le) {
        elf::ELFCOMPRESS_ZLIB => {
            flate2::bufread::ZlibDecoder::new(stream).take(size).read_to_end(&mut plain).ok()?
        }
        elf::ELFCOMPRESS_ZSTD => zstd_safe::decompress(&mut plain, stream).ok()?,
        _ => return None,
    };
    Some(plain)
}
