//! Kernel stacks, and the time charged to them.

use aya_ebpf::helpers::generated::bpf_get_stack;
use rperf_common::cpu::Loss;
use rperf_common::key::key_of;
use rperf_common::lock::*;
use rperf_common::shared::Shared;

use super::maps::{LOCK_SETTINGS, SITES, STACKS, claim};
use super::probe::Probe;
use crate::atomic::Atomic;
use crate::budget::Weight;
use crate::opaque::hidden;
use crate::{scope, setting};

pub struct Culprit {
    pub role: u32,
    pub tid: u32,
    pub comm: [u64; 2],
    /// Zero where there is none.
    pub stack: u64,
}

/// Stores the running stack and returns its key, or zero. `room` must be this run's alone.
#[inline(never)]
pub fn take_stack(probe: &Probe, room: &[Shared<u64>; MOST_FRAMES]) -> u64 {
    let depth = (setting!(LOCK_SETTINGS.stack_frames) as usize).min(MOST_FRAMES);
    // SAFETY: `room` holds at least `depth` frames. The helper zeroes what it does not fill.
    let filled = unsafe {
        bpf_get_stack(probe.context, room.as_ptr().cast_mut().cast(), 8 * depth as u32, 0)
    };
    let key = room.iter().take(depth).fold(0, |key, frame| key_of(key, frame.get()));
    let slot = (filled > 0)
        .then(|| claim(&STACKS, (probe.generation, STACK_SLOTS), key, |slot| &slot.key));
    let Some((slot, is_new)) = slot.flatten() else {
        probe.lose(Loss::StackDropped);
        return hidden(probe.cpu, 0);
    };
    if is_new {
        slot.frames.iter().zip(room).take(depth).for_each(|(to, from)| to.set(from.get()));
    }
    key
}

/// Charges the running thread and its stack.
#[inline(always)]
pub fn charge_running(probe: &Probe, lock: u64, role: u32, weight: &Weight) {
    let stack = take_stack(probe, &probe.cpu.locks.frames[Family::Contention as usize]);
    let tid = scope::running_tid(probe.cpu);
    charge(probe, lock, &Culprit { role, tid, comm: scope::comm_of_running(tid), stack }, weight);
}

#[inline(never)]
pub fn charge(probe: &Probe, lock: u64, culprit: &Culprit, weight: &Weight) {
    let who = key_of(key_of(culprit.comm[0], culprit.comm[1]), culprit.stack);
    let key = key_of(who | u64::from(culprit.role), lock);
    let Some((site, is_new)) = claim(&SITES, (probe.generation, SITE_SLOTS), key, |slot| &slot.key)
    else {
        return probe.lose(Loss::SiteTableFull);
    };
    if is_new {
        site.lock.set(lock);
        site.stack.set(culprit.stack);
        site.comm.set(culprit.comm);
        site.role.set(culprit.role);
        site.tid.replace_if(0, culprit.tid);
    } else if site.tid.get() != culprit.tid {
        site.tid.set(SEVERAL_THREADS);
    }
    let [waits, ns] = if weight.is_exact != 0 { &site.exact } else { &site.estimated };
    waits.add(weight.waits);
    ns.add(weight.ns);
}
