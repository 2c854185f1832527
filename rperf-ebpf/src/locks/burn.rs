//! The time, cycles and instructions that a wait spends spinning. A spinning thread cannot be
//! preempted, so both readings come from one CPU's counters.

use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::helpers::generated::bpf_perf_event_read;
use aya_ebpf::maps::PerfEventArray;
use rperf_common::lock::Wait;

use super::maps::{CYCLES, INSTRUCTIONS, LOCK_SETTINGS};
use crate::atomic::Atomic;
use crate::setting;

#[inline(always)]
pub fn reset(wait: &Wait) {
    wait.spin_start_ns.set(0);
    wait.spin_ns.set(0);
    if setting!(LOCK_SETTINGS.counters) != 0 {
        wait.burnt.iter().for_each(|count| count.set(0));
    }
}

#[inline(always)]
pub fn start(wait: &Wait, now: u64) {
    wait.spin_start_ns.set(now);
    if setting!(LOCK_SETTINGS.counters) != 0 {
        wait.counters_at_spin[0].set(reading(&CYCLES));
        wait.counters_at_spin[1].set(reading(&INSTRUCTIONS));
    }
}

#[inline(always)]
pub fn stop(wait: &Wait, now: u64) {
    let start = wait.spin_start_ns.get();
    if start == 0 {
        return;
    }
    wait.spin_start_ns.set(0);
    wait.spin_ns.add_local(now.saturating_sub(start));
    if setting!(LOCK_SETTINGS.counters) != 0 {
        for (index, after) in [reading(&CYCLES), reading(&INSTRUCTIONS)].into_iter().enumerate() {
            let before = wait.counters_at_spin[index].get();
            wait.burnt[index].add_local(if before == 0 { 0 } else { after.saturating_sub(before) });
        }
    }
}

/// Zero if the counter cannot be read, which user space finds out from the event itself.
#[inline(always)]
fn reading(counters: &PerfEventArray<u32>) -> u64 {
    // Not `bpf_perf_event_read_value`, which 6.12 does not offer to tracepoints.
    // SAFETY: an aya map is its definition, and the helper takes no other pointer.
    let count = unsafe {
        bpf_perf_event_read(core::ptr::from_ref(counters).cast_mut().cast(), BPF_F_CURRENT_CPU)
    };
    // An error is negative. Without a branch, the verifier has one path to follow.
    count & !((core::hint::black_box(count) as i64 >> 63) as u64)
}
