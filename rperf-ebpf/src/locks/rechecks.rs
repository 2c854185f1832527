//! Up to JDK 23, one waiter of each monitor wakes by a timer to look at it again: after 1 ms, 8 ms
//! and so on, and then once a second. Those system calls are one wait, so it stays open between them.

use core::ptr::null_mut;

use rperf_common::lock::{Family, FutexCall, Wait, kind, origin};

use super::probe::Probe;
use super::record::{self, Ended, Subject, outcome};
use super::user_wait;
use crate::cpu::now;
use crate::jvm;

/// A thread that takes longer to sleep again has had the monitor in between.
const LONGEST_RECHECK_NS: u64 = 10_000_000;

/// Whether the running thread, whose `wait` has timed out, goes on waiting.
#[inline(never)]
pub fn is_expected(wait: &Wait) -> bool {
    let mut call = FutexCall { address: wait.address.get(), kind: wait.kind.get(), value: 0 };
    if wait.origin.get() == origin::FOUND {
        jvm::translate(&mut call, true);
    }
    call.kind & kind::JAVA == kind::JAVA_MONITOR
}

/// Whether `call` is a step between two such system calls, or the second. If it shows that the
/// thread got the monitor instead, the wait is counted, without a stack.
#[inline(never)]
pub fn resume(call: &FutexCall, is_wait: bool) -> bool {
    let Some(slot) = user_wait::current().filter(|slot| slot.wait.timed_out_ns.get() != 0) else {
        return false;
    };
    let (wait, timed_out_ns) = (slot.wait, slot.wait.timed_out_ns.get());
    let is_same = call.address == wait.address.get()
        || (wait.origin.get() == origin::FOUND && call.kind & kind::JAVA == kind::JAVA_MONITOR);
    if now() - timed_out_ns < LONGEST_RECHECK_NS {
        if is_wait && is_same {
            wait.timed_out_ns.set(0);
            return true;
        }
        // The C library releases a mutex of its own after each time-out.
        if !is_wait && call.kind & kind::JAVA == 0 {
            return true;
        }
    }
    Probe::run(null_mut(), Family::Futex, |probe| {
        let ended = Ended::new(probe.cpu, wait, timed_out_ns, true, outcome::WOKEN);
        let subject =
            Subject::running(probe.cpu, wait.address.get(), wait.kind.get(), wait.pid.get());
        record::wait::<false>(probe, &subject, &ended, || (0, wait.futex_value.get()));
    });
    user_wait::abandon(slot);
    false
}
