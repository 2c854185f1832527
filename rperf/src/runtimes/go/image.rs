//! A Go binary's bytes by their address at link time.
//!
//! Its tables can take tens of megabytes, of which a capture needs a few pages.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use bytemuck::Pod;

use crate::cache::Cache;

const PAGE: u64 = 16 << 10;
const MOST_PAGES: usize = 128;
const LONGEST_TEXT: usize = 1024;

/// Reads a number of bytes at an offset in the file.
type ReadFile = Box<dyn Fn(u64, u64) -> Option<Vec<u8>>>;

pub struct Image {
    /// The addresses of each section, and where it starts in the file.
    sections: Vec<(Range<u64>, u64)>,
    file_size: u64,
    read_file: ReadFile,
    pages: RefCell<Cache<u64, Rc<[u8]>, MOST_PAGES>>,
}

impl Image {
    pub fn new(sections: Vec<(Range<u64>, u64)>, file_size: u64, read_file: ReadFile) -> Self {
        Self { sections, file_size, read_file, pages: RefCell::default() }
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let (addresses, offset) = self.sections.iter().find(|(it, _)| it.contains(&address))?;
        offset.checked_add(address - addresses.start)
    }

    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.sections.iter().find_map(|(addresses, offset)| {
            let address = addresses.start.checked_add(file_offset.checked_sub(*offset)?)?;
            addresses.contains(&address).then_some(address)
        })
    }

    /// Reads past the cache.
    pub fn read(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        (self.read_file)(self.file_offset(address)?, length)
    }

    /// The bytes from `address` to the end of the file.
    pub fn bytes(&self, address: u64) -> impl Iterator<Item = u8> {
        let mut next = self.file_offset(address);
        let mut page: Option<Rc<[u8]>> = None;
        std::iter::from_fn(move || {
            let offset = next?;
            if page.is_none() || offset % PAGE == 0 {
                page = self.page(offset - offset % PAGE);
            }
            next = offset.checked_add(1);
            page.as_ref()?.get((offset % PAGE) as usize).copied()
        })
    }

    pub fn value<T: Pod>(&self, address: u64) -> Option<T> {
        let (mut value, mut bytes) = (T::zeroed(), self.bytes(address));
        for byte in bytemuck::bytes_of_mut(&mut value) {
            *byte = bytes.next()?;
        }
        Some(value)
    }

    /// The text up to a zero byte.
    pub fn text(&self, address: u64) -> Option<String> {
        let bytes: Vec<u8> =
            self.bytes(address).take(LONGEST_TEXT).take_while(|byte| *byte != 0).collect();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn page(&self, start: u64) -> Option<Rc<[u8]>> {
        let mut pages = self.pages.borrow_mut();
        if let Some(page) = pages.get(&start) {
            return Some(page.clone());
        }
        let bytes = (self.read_file)(start, PAGE.min(self.file_size.checked_sub(start)?))?;
        Some(pages.get_or_insert(start, || bytes.into()).clone())
    }
}
