//! The shared words through which rperf steers its workers and watches them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use anyhow::Result;
use rustix::thread::futex;

use super::loops::Stores;
use super::memory::{Pages, Region};
use crate::kernel::now;

/// Keeps each thread's words apart from the others', also on CPUs that fetch lines in pairs.
const SLOT_WORDS: usize = 16;

/// All threads go through these together, once they have allocated their memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Work that is not counted, while rperf tries both kinds of stores.
    Trial = 1,
    Measure,
    Report,
}

pub struct Control(Region);

/// What one thread tells of itself while it runs.
pub struct Slot<'a> {
    /// The phase that it waits for, or is in.
    reached: &'a AtomicU64,
    pub bytes: &'a AtomicU64,
    pub loops: &'a AtomicU64,
    /// One more than its CPU; zero until it is measured.
    cpu: &'a AtomicU64,
}

impl Control {
    pub fn new(threads: usize) -> Result<Self> {
        Region::shared(((threads + 1) * SLOT_WORDS * 8) as u64, Pages::System).map(Self)
    }

    fn phase(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned, lives as long as `self`, and is only used at this size.
        unsafe { AtomicU32::from_ptr(self.0[0].as_ptr().cast()) }
    }

    pub fn is_in(&self, phase: Phase) -> bool {
        self.phase().load(Acquire) == phase as u32
    }

    pub fn enter(&self, phase: Phase) {
        self.phase().store(phase as u32, Release);
        let _ = futex::wake(self.phase(), futex::Flags::empty(), i32::MAX as u32);
    }

    pub fn wait_for(&self, phase: Phase, slot: &Slot) {
        slot.reached.store(phase as u64, Release);
        loop {
            match self.phase().load(Acquire) {
                current if current >= phase as u32 => return,
                current => _ = futex::wait(self.phase(), futex::Flags::empty(), current, None),
            }
        }
    }

    /// Wakes early when `phase` ends.
    pub fn sleep(&self, phase: Phase, time: Duration) {
        let time = time.try_into().ok();
        let _ = futex::wait(self.phase(), futex::Flags::empty(), phase as u32, time.as_ref());
    }

    pub fn all_reached(&self, phase: Phase) -> bool {
        self.slots().all(|slot| slot.reached.load(Acquire) >= phase as u64)
    }

    pub fn stores(&self) -> Stores {
        if self.0[1].load(Relaxed) == 0 { Stores::Cached } else { Stores::NonTemporal }
    }

    pub fn set_stores(&self, stores: Stores) {
        self.0[1].store((stores == Stores::NonTemporal).into(), Relaxed);
    }

    /// The time since the first call, in whichever process that was. With one start for all, a
    /// thread that has to wait for a CPU cannot make the total look faster than it is.
    pub fn clock(&self) -> Duration {
        let start = self.0[2].compare_exchange(0, now(), Relaxed, Relaxed);
        start.map_or_else(|start| Duration::from_nanos(now() - start), |_| Duration::ZERO)
    }

    pub fn slot(&self, task: usize) -> Slot<'_> {
        let words = &self.0[(task + 1) * SLOT_WORDS..];
        Slot { reached: &words[0], bytes: &words[1], loops: &words[2], cpu: &words[3] }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..self.0.len() / SLOT_WORDS - 1).map(|task| self.slot(task))
    }
}

impl Slot<'_> {
    pub fn cpu(&self) -> Option<u32> {
        (self.cpu.load(Relaxed) as u32).checked_sub(1)
    }

    pub fn set_cpu(&self, cpu: u32) {
        self.cpu.store(u64::from(cpu) + 1, Relaxed);
    }
}
