//! A JVM's memory, read a page at a time.
//!
//! One name takes dozens of small reads, and each read of another process goes through a helper
//! thread. So pages are kept, but only until the next question, since the JVM runs on.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::kernel::memory::guarded;

const PAGE: usize = 4096;
/// No answer needs more, so structures that do are damaged.
const MOST_PAGES: usize = 16_384;

type ReadPage = Box<dyn Fn(u64) -> Option<Vec<u8>> + Send>;

pub struct Memory {
    read_page: ReadPage,
    pages: RefCell<FxHashMap<u64, Option<Vec<u8>>>>,
}

fn open(pid: u32) -> Option<File> {
    guarded(pid, move || File::open(format!("/proc/{pid}/mem")).ok())
}

fn page_of(file: &File, start: u64) -> Option<Vec<u8>> {
    let mut page = vec![0; PAGE];
    file.read_exact_at(&mut page, start).ok().map(|()| page)
}

impl Memory {
    pub fn new(read_page: impl Fn(u64) -> Option<Vec<u8>> + Send + 'static) -> Self {
        Self { read_page: Box::new(read_page), pages: RefCell::default() }
    }

    pub fn of_process(pid: u32) -> Option<Self> {
        let file = Arc::new(open(pid)?);
        Some(Self::new(move |start| {
            let file = file.clone();
            guarded(pid, move || page_of(&file, start))
        }))
    }

    /// For a thread that may block.
    pub fn unguarded(pid: u32) -> Option<Self> {
        let file = open(pid)?;
        Some(Self::new(move |start| page_of(&file, start)))
    }

    pub fn forget(&mut self) {
        self.pages.get_mut().clear();
    }

    /// Fills `bytes` as far as the memory can be read, and returns that length.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let (mut pages, mut filled) = (self.pages.borrow_mut(), 0);
        while filled < bytes.len() && pages.len() < MOST_PAGES {
            let from = address.wrapping_add(filled as u64);
            let skipped = from as usize % PAGE;
            let page = pages.entry(from - skipped as u64);
            let Some(page) = page.or_insert_with_key(|start| (self.read_page)(*start)) else {
                break;
            };
            let length = (PAGE - skipped).min(bytes.len() - filled);
            bytes[filled..][..length].copy_from_slice(&page[skipped..][..length]);
            filled += length;
        }
        filled
    }
}
