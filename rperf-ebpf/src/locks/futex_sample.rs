//! Sends the stack of a thread that waits for a futex, or wakes one.

use rperf_common::cpu::Loss;
use rperf_common::lock::{FutexCall, FutexSample, role};

use super::maps::FUTEX_SAMPLES;
use super::probe::Probe;
use super::{record, wakeups};
use crate::budget::Weight;
use crate::user_stack;

/// What a stack is sent with. The fields are those of [`FutexSample`].
pub struct Event {
    pub lock: u64,
    pub awake_ns: u64,
    pub role: u32,
}

/// False if the ring was full.
#[inline(never)]
pub fn send(probe: &Probe, call: &FutexCall, event: &Event, weight: &Weight) -> bool {
    let Event { lock, awake_ns, role } = *event;
    let Some(mut entry) = FUTEX_SAMPLES.reserve::<FutexSample>(0) else {
        probe.lose(Loss::UserStackDropped);
        return false;
    };
    // SAFETY: ring memory is mapped and any bits are a valid `FutexSample`. The reader looks at no
    // more of the stack than is filled here.
    let sample = unsafe { entry.assume_init_mut() };
    (sample.call, sample.lock, sample.role) = (*call, lock, role);
    (sample.waits, sample.waited_ns, sample.is_exact) = (weight.waits, weight.ns, weight.is_exact);
    (sample.awake_ns, sample.cgroup) = (awake_ns, record::cgroup());
    sample.last_lock = wakeups::last_lock();
    user_stack::copy(&mut sample.stack);
    entry.submit(user_stack::wakeup(&FUTEX_SAMPLES, role == role::INTRODUCTION));
    true
}
