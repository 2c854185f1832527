//! Lets gimli read a section of any size through a small cache of its pages.

use std::borrow::Cow;
use std::cell::{LazyCell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{Error, LittleEndian, ReaderOffsetId, Result};
use object::LittleEndian as Le;
use object::elf::SHF_COMPRESSED;

use crate::process::elf::{self, Elf};
use crate::process::files::RegularFile;

const PAGE: usize = 16 << 10;
const MOST_PAGES: usize = 1024;
/// A string that runs on for longer is damage, and must not make rperf copy the whole section.
const LONGEST_STRING: usize = 1 << 20;

enum Section {
    Whole(Vec<u8>),
    Paged(PageCache),
    /// Decompressed when it is first read, since most reports need few of the sections.
    Compressed(LazyCell<Vec<u8>, Box<dyn FnOnce() -> Vec<u8>>>),
}

struct PageCache {
    file: Arc<RegularFile>,
    offset: u64,
    size: usize,
    /// Each slot holds the page whose number is its own, modulo their count.
    slots: RefCell<Vec<Option<Page>>>,
}

struct Page {
    number: usize,
    bytes: Vec<u8>,
}

impl Section {
    /// Calls `read` with the bytes from `position` on that are at hand: at least one.
    #[inline]
    fn with_bytes<T>(&self, position: usize, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match self {
            Self::Whole(bytes) => Ok(read(&bytes[position..])),
            Self::Compressed(bytes) => {
                bytes.get(position..).filter(|rest| !rest.is_empty()).map(read).ok_or(Error::Io)
            }
            Self::Paged(cache) => {
                let (number, mut slots) = (position / PAGE, cache.slots.borrow_mut());
                let page = match &mut slots[number % MOST_PAGES] {
                    Some(page) if page.number == number => page,
                    slot => slot.insert(cache.fetch(number).ok_or(Error::Io)?),
                };
                Ok(read(&page.bytes[position % PAGE..]))
            }
        }
    }
}

impl PageCache {
    #[cold]
    fn fetch(&self, number: usize) -> Option<Page> {
        let (start, length) = (number * PAGE, PAGE.min(self.size - number * PAGE));
        let bytes = self.file.read(self.offset.checked_add(start as u64)?, length as u64)?;
        Some(Page { number, bytes })
    }
}

/// A range of a section.
#[derive(Clone)]
pub struct Reader {
    section: Rc<Section>,
    start: usize,
    end: usize,
}

impl Reader {
    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        Self { start: 0, end: bytes.len(), section: Section::Whole(bytes).into() }
    }

    /// Keeps the file open.
    pub fn of_section(elf: &Elf, section: &elf::Section) -> Option<Self> {
        if section.sh_flags.get(Le) & u64::from(SHF_COMPRESSED) != 0 {
            let (end, file, section) =
                (elf.decompressed_size(section)?, elf.file.clone(), *section);
            let read = Box::new(move || elf::read_section(&file, &section).unwrap_or_default());
            let section = Section::Compressed(LazyCell::new(read)).into();
            return Some(Self { start: 0, end: end as usize, section });
        }
        let size = section.sh_size.get(Le).min(elf.file.size()) as usize;
        let slots = (0..size.div_ceil(PAGE).min(MOST_PAGES)).map(|_| None).collect();
        let (file, offset) = (elf.file.clone(), section.sh_offset.get(Le));
        let cache = PageCache { file, offset, size, slots: RefCell::new(slots) };
        Some(Self { start: 0, end: size, section: Section::Paged(cache).into() })
    }

    #[inline]
    fn require(&self, length: usize) -> Result<()> {
        if length <= self.end - self.start { Ok(()) } else { Err(self.too_short()) }
    }

    fn too_short(&self) -> Error {
        Error::UnexpectedEof(ReaderOffsetId(self.start as u64))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}..{:#x}", self.start, self.end)
    }
}

impl gimli::Reader for Reader {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.end = self.start;
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.require(length).map(|()| self.end = self.start + length)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start.wrapping_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        (id.0 as usize).checked_sub(self.start).filter(|offset| *offset <= self.len())
    }

    fn find(&self, wanted: u8) -> Result<usize> {
        let (mut position, end) = (self.start, self.end.min(self.start + LONGEST_STRING));
        while position < end {
            let (found, searched) = self.section.with_bytes(position, |bytes| {
                let bytes = &bytes[..bytes.len().min(end - position)];
                (bytes.iter().position(|byte| *byte == wanted), bytes.len())
            })?;
            if let Some(index) = found {
                return Ok(position + index - self.start);
            }
            position += searched;
        }
        Err(self.too_short())
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        self.require(length)?;
        self.start += length;
        Ok(())
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        let start = self.start;
        self.skip(length)?;
        Ok(Self { section: self.section.clone(), start, end: self.start })
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len().min(LONGEST_STRING)];
        self.clone().read_slice(&mut bytes)?;
        Ok(bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).or(Err(Error::BadUtf8))
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    fn read_slice(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        self.require(buffer.len())?;
        while !buffer.is_empty() {
            let copied = self.section.with_bytes(self.start, |bytes| {
                let length = bytes.len().min(buffer.len());
                buffer[..length].copy_from_slice(&bytes[..length]);
                length
            })?;
            self.start += copied;
            buffer = &mut buffer[copied..];
        }
        Ok(())
    }

    #[inline]
    fn read_u8(&mut self) -> Result<u8> {
        self.require(1)?;
        let byte = self.section.with_bytes(self.start, |bytes| bytes[0])?;
        self.start += 1;
        Ok(byte)
    }
}
