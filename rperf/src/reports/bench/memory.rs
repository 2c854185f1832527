//! Anonymous memory, as words that any thread or process may touch.

use std::ffi::c_void;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use serde::{Deserialize, Serialize};

use super::sweep::Random;

pub const MIB: u64 = 1 << 20;
const HUGE_PAGE: usize = 2 << 20;

/// What is asked of transparent huge pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pages {
    Huge,
    Small,
    System,
}

/// Zeroed words that start on a huge page's boundary.
pub struct Region {
    mapping: *mut c_void,
    words: usize,
}

// SAFETY: a region only hands out atomics, and any thread may unmap it.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub fn private(bytes: u64, pages: Pages) -> Result<Self> {
        Self::map(bytes, pages, MapFlags::PRIVATE)
    }

    /// Shared with the processes that are forked afterwards.
    pub fn shared(bytes: u64, pages: Pages) -> Result<Self> {
        Self::map(bytes, pages, MapFlags::SHARED)
    }

    fn map(bytes: u64, pages: Pages, flags: MapFlags) -> Result<Self> {
        let words = bytes as usize / 8;
        let (length, protection) = (words * 8 + HUGE_PAGE, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let mapping = unsafe { mmap_anonymous(std::ptr::null_mut(), length, protection, flags) }
            .with_context(|| {
                format!("cannot map {}; ask for less, or raise `ulimit -v`", size(bytes))
            })?;
        let advice = match pages {
            Pages::Huge => Advice::LinuxHugepage,
            Pages::Small => Advice::LinuxNoHugepage,
            Pages::System => Advice::Normal,
        };
        // SAFETY: this advice changes no contents. A kernel without huge pages refuses it, and
        // the report warns of such a kernel.
        let _ = unsafe { madvise(mapping, length, advice) };
        Ok(Self { mapping, words })
    }

    /// Writes each word, which places the pages: with zeros, or with words that all differ.
    /// `check` may end it early.
    pub fn fill(&self, seed: Option<u64>, check: fn() -> Result<()>) -> Result<()> {
        let (first, step) = seed.map_or((0, 0), |seed| (Random::new(seed).next(), Random::STEP));
        let mut value = first;
        for piece in self.chunks(HUGE_PAGE / 8) {
            check()?;
            for word in piece {
                word.store(value, Relaxed);
                value = value.wrapping_add(step);
            }
        }
        Ok(())
    }

    /// Maps the pages of a shared region into this process, so that no fault is measured.
    pub fn touch(&self) {
        for word in self.iter().step_by(rustix::param::page_size() / 8) {
            word.store(word.load(Relaxed), Relaxed);
        }
    }
}

impl Deref for Region {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        let start = self.mapping.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        // SAFETY: the mapping has a huge page to spare for the alignment, lives as long as `self`,
        // and any bytes make a valid atomic.
        unsafe { std::slice::from_raw_parts(start.cast(), self.words) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.mapping, self.words * 8 + HUGE_PAGE) };
    }
}

/// `512 MiB`, `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| bytes >> shift > 0).unwrap_or((0, "B"));
    format!("{} {unit}", (bytes as f64 / (1u64 << shift) as f64 * 100.0).round() / 100.0)
}
