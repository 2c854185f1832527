//! The lock probes' settings and tables.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerfEventArray, RingBuf};
use rperf_common::key::home_slot;
use rperf_common::lock::*;
use rperf_common::shared::Shared;

use crate::atomic::Atomic;

// SAFETY: `LockSettings` is plain integers.
#[unsafe(no_mangle)]
pub static LOCK_SETTINGS: LockSettings = unsafe { core::mem::zeroed() };

#[map]
pub static LOCKS: Array<LockSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static SITES: Array<SiteSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static STACKS: Array<StackSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static WAIT_KEYS: Array<Shared<u64>> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static WAITS: Array<Wait> = Array::with_max_entries(1, BPF_F_MMAPABLE);
// Being mappable also aligns an array to cache lines.
#[map]
pub static QUEUES: Array<Queue> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static KNOWN: Array<Shared<u64>> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static ALIASES: Array<Alias> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static WAKEUPS: Array<Wakeup> = Array::with_max_entries(1, 0);
#[map]
pub static REQUEUES: Array<Requeue> = Array::with_max_entries(1, 0);
#[map]
pub static BACKENDS: Array<postgres::Backend> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static FUTEX_SAMPLES: RingBuf = RingBuf::with_byte_size(1, 0);
#[map]
pub static CYCLES: PerfEventArray<u32> = PerfEventArray::new(0);
#[map]
pub static INSTRUCTIONS: PerfEventArray<u32> = PerfEventArray::new(0);

const PROBES: u32 = 16;

/// Finds or claims the slot of `key` in one generation of a table, and says whether it is new.
#[inline(always)]
pub fn claim<T>(
    table: &Array<T>,
    (generation, slots): (u32, u32),
    key: u64,
    key_in: impl Fn(&T) -> &Shared<u64>,
) -> Option<(&T, bool)> {
    claim_within(PROBES, table, (generation, slots), key, key_in)
}

#[inline(always)]
pub fn claim_within<T>(
    probes: u32,
    table: &Array<T>,
    (generation, slots): (u32, u32),
    key: u64,
    key_in: impl Fn(&T) -> &Shared<u64>,
) -> Option<(&T, bool)> {
    let home = home_slot(key, slots);
    for step in 0..probes {
        let slot =
            table.get(generation * slots + (home + step * (step + 1) / 2).checked_rem(slots)?)?;
        let mut found = key_in(slot).get();
        if found == 0 {
            found = key_in(slot).replace_if(0, key);
        }
        if found == key || found == 0 {
            return Some((slot, found == 0));
        }
    }
    None
}
