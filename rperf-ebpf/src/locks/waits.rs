//! Waits that may sleep, and so may end on another CPU than they began on.

use rperf_common::key::home_slot;
use rperf_common::lock::{WAIT_SLOTS, Wait};

use super::maps::{WAIT_KEYS, WAITS};
use crate::atomic::Atomic;

/// Slots are freed in any order, so a search cannot stop at a free one. It tries a run of this
/// many in each of two places, which overflow far less often than one run of twice the length.
const RUN: u32 = 8;

#[derive(Clone, Copy)]
pub struct Slot {
    index: u32,
    pub wait: &'static Wait,
}

#[inline(always)]
fn search(key: u64, is_it: impl Fn(&rperf_common::shared::Shared<u64>) -> bool) -> Option<Slot> {
    let homes = [home_slot(key, WAIT_SLOTS), home_slot(key << 32, WAIT_SLOTS)];
    let mut indexes = (0..2 * RUN)
        .map(|step| ((if step < RUN { homes[0] } else { homes[1] }) + step) % WAIT_SLOTS);
    let index = indexes.find(|index| WAIT_KEYS.get(*index).is_some_and(&is_it))?;
    Some(Slot { index, wait: WAITS.get(index)? })
}

#[inline(always)]
pub fn find(key: u64) -> Option<Slot> {
    search(key, |slot| slot.get() == key)
}

#[inline(always)]
pub fn claim(key: u64) -> Option<Slot> {
    search(key, |slot| slot.get() == 0 && slot.replace_if(0, key) == 0)
}

impl Slot {
    #[inline(always)]
    pub fn free(self) {
        self.wait.start_ns.set(0);
        if let Some(key) = WAIT_KEYS.get(self.index) {
            // An atomic update, so that the slot's next user sees the write above come first.
            key.replace_if(key.get(), 0);
        }
    }
}
