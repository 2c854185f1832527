//! Sends the stack of a thread that waits for a futex, or wakes one.

use rperf_common::cpu::Loss;
use rperf_common::lock::{FutexCall, FutexSample, role};

use super::maps::FUTEX_SAMPLES;
use super::probe::Probe;
use crate::budget::Weight;
use crate::user_stack;

/// False if the ring was full.
#[inline(never)]
pub fn send(probe: &Probe, call: &FutexCall, lock: u64, role: u32, weight: &Weight) -> bool {
    let Some(mut entry) = FUTEX_SAMPLES.reserve::<FutexSample>(0) else {
        probe.lose(Loss::UserStackDropped);
        return false;
    };
    // SAFETY: ring memory is mapped and any bits are a valid `FutexSample`. The reader looks at no
    // more of the stack than is filled here.
    let sample = unsafe { entry.assume_init_mut() };
    (sample.call, sample.lock, sample.role) = (*call, lock, role);
    (sample.waits, sample.waited_ns, sample.is_exact) = (weight.waits, weight.ns, weight.is_exact);
    user_stack::copy(&mut sample.stack);
    entry.submit(user_stack::wakeup(&FUTEX_SAMPLES, role == role::INTRODUCTION));
    true
}
