//! Reads the running process's lock words at a tick of the clock, while its thread stands still.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use rperf_common::holdings::*;
use rperf_common::key::key_of;

use crate::opaque::is_zero;
use crate::user_stack::SavedRegisters;

#[map]
static WATCHLISTS: Array<Watchlist> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[inline(never)]
pub fn read(pid: u32, now: u64, reading: &mut Reading) {
    reading.is_set = 0;
    let in_slot = |slot| WATCHLISTS.get(slot).filter(|list| list.pid.get() == u64::from(pid));
    let [first, second] = slots_of(pid);
    let Some(list) = in_slot(first).or_else(|| in_slot(second)) else { return };
    reading.is_set = 1;
    list.words.iter().zip(&mut reading.locks).for_each(|(at, window)| fill(window, at.get()));
    list.objects.iter().zip(&mut reading.objects).for_each(|(at, window)| fill(window, at.get()));
    fill(&mut reading.stack, SavedRegisters::of_current().sp() & !7);
    let step = (key_of(now, 0) >> 32).checked_rem(list.globals_windows.get()).unwrap_or(0);
    fill(&mut reading.globals, list.globals.get() + step * 8 * GLOBALS_WORDS as u64);
}

/// It has no branch, of which the verifier would follow each. An unused slot reads zero bytes.
#[inline(always)]
fn fill<const WORDS: usize>(window: &mut Window<WORDS>, address: u64) {
    let is_used = is_zero(address).wrapping_sub(1);
    let bytes = (is_used & (8 * WORDS as u64)) as u32;
    // SAFETY: the helper checks the address, and writes at most the window's words.
    let error = unsafe {
        bpf_probe_read_user(window.words.as_mut_ptr().cast(), bytes, address as *const _)
    };
    window.address = address & is_zero(error as u64).wrapping_neg();
}
