//! `--acquired`: every acquisition of a mutex or an rwsem, and how long it was held.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{bpf_get_func_arg, bpf_get_func_ret};
use aya_ebpf::macros::{fentry, fexit};
use aya_ebpf::programs::{FEntryContext, FExitContext};
use rperf_common::cpu::Loss;
use rperf_common::key::key_of;
use rperf_common::lock::{Family, LockSlot, kind};

use super::probe::Probe;
use super::record::{Subject, raise};
use super::{embedded, site, waits};
use crate::atomic::Atomic;
use crate::cpu::now;
use crate::{scope, task};

/// Fewer than a wait gets, so that the many uncontended locks leave room for the contended.
const PROBES: u32 = 4;

#[inline(always)]
fn lock_argument(probe: &Probe) -> u64 {
    let mut address = 0;
    // SAFETY: the helper writes one word. Unlike a direct read, it gives a plain integer.
    unsafe { bpf_get_func_arg(probe.context, 0, &mut address) };
    address
}

#[inline(always)]
fn returned(probe: &Probe) -> i32 {
    let mut value = 0;
    // SAFETY: the helper writes one word.
    unsafe { bpf_get_func_ret(probe.context, &mut value) };
    value as i32
}

/// Differs from the key of the same task's wait for the same lock.
#[inline(always)]
fn hold_key(address: u64) -> u64 {
    key_of(!task::current(), address)
}

#[inline(always)]
fn slot_of(probe: &Probe, address: u64, how: u32) -> Option<&'static LockSlot> {
    let room = &probe.cpu.locks.frames[Family::Acquisition as usize];
    let introduce = || {
        (
            if probe.is_alone { site::take_stack(probe, room) } else { 0 },
            embedded::recognise(address, how),
        )
    };
    Subject::running(probe.cpu, address, how, 0).slot::<true>(probe, PROBES, introduce)
}

#[inline(never)]
fn acquired(probe: &Probe, how: u32) {
    if !probe.is_watching() || !scope::has_current() {
        return;
    }
    let address = lock_argument(probe);
    let Some(slot) = slot_of(probe, address, how) else {
        return probe.lose(Loss::AcquisitionDropped);
    };
    slot.tally.acquired.add(1);
    // A hold is left over when another thread released the lock.
    let key = hold_key(address);
    let Some(hold) = waits::find(key).or_else(|| waits::claim(key)) else {
        return probe.lose(Loss::AcquisitionDropped);
    };
    hold.wait.kind.set(how);
    hold.wait.spin_start_ns.set(now());
}

#[inline(never)]
fn released(probe: &Probe) {
    let address = lock_argument(probe);
    let Some(hold) = waits::find(hold_key(address)) else { return };
    let (held_ns, how) =
        (now().saturating_sub(hold.wait.spin_start_ns.get()), hold.wait.kind.get());
    hold.free();
    let Some(slot) = slot_of(probe, address, how) else {
        return probe.lose(Loss::AcquisitionDropped);
    };
    slot.tally.holds.add(1);
    slot.tally.held_ns.add(held_ns);
    raise(&slot.tally.longest_hold_ns, held_ns);
}

/// A program attaches to one function, so each needs its own.
macro_rules! acquisitions {
    ($($program:ident: $how:ident $(if returned == $success:literal)?;)*) => {$(
        #[fexit]
        pub fn $program(context: FExitContext) -> i32 {
            Probe::run(context.as_ptr(), Family::Acquisition, |probe| {
                $(if returned(probe) != $success { return; })?
                acquired(probe, kind::$how);
            });
            0
        }
    )*};
}

macro_rules! releases {
    ($($program:ident)*) => {$(
        #[fentry]
        pub fn $program(context: FEntryContext) -> i32 {
            Probe::run(context.as_ptr(), Family::Acquisition, released);
            0
        }
    )*};
}

acquisitions! {
    rperf_mutex_lock: MUTEX;
    rperf_mutex_lock_interruptible: MUTEX if returned == 0;
    rperf_mutex_lock_killable: MUTEX if returned == 0;
    rperf_mutex_trylock: MUTEX if returned == 1;
    rperf_ww_mutex_lock: MUTEX if returned == 0;
    rperf_ww_mutex_lock_interruptible: MUTEX if returned == 0;
    rperf_down_read: READ;
    rperf_down_read_interruptible: READ if returned == 0;
    rperf_down_read_killable: READ if returned == 0;
    rperf_down_read_trylock: READ if returned == 1;
    rperf_down_write: WRITE;
    rperf_down_write_killable: WRITE if returned == 0;
    rperf_down_write_trylock: WRITE if returned == 1;
}
releases!(rperf_mutex_unlock rperf_ww_mutex_unlock rperf_up_read rperf_up_write);
