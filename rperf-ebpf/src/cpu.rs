//! The settings that all programs share, and each CPU's own state.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::generated::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use rperf_common::cpu::{Cpu, Loss, state};
use rperf_common::settings::Settings;

use crate::atomic::Atomic;

// SAFETY: `Settings` is plain integers.
#[unsafe(no_mangle)]
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Here and in the other maps, a length of 1 is set by the loader if a command uses the map.
#[map]
static CPUS: Array<Cpu> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[inline(always)]
pub fn id() -> u32 {
    // SAFETY: the helper takes no arguments and cannot fail.
    unsafe { bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn of(id: u32) -> Option<&'static Cpu> {
    CPUS.get(id)
}

/// This CPU's state, while measuring is on.
#[inline(always)]
pub fn measuring() -> Option<&'static Cpu> {
    of(id()).filter(|cpu| cpu.state.get() != state::OFF)
}

#[inline(always)]
pub fn lose(cpu: &Cpu, cause: Loss) {
    cpu.lost[cause as usize].add(1);
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments and cannot fail.
    unsafe { bpf_ktime_get_ns() }
}
