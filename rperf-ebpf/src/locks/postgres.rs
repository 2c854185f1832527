//! PostgreSQL's locks. A process sleeps on a semaphore of its own for a lightweight lock. For a
//! heavyweight one it sleeps in epoll, until the holder sends it a signal.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{raw_tracepoint, tracepoint};
use aya_ebpf::programs::{RawTracePointContext, TracePointContext};
use rperf_common::key::key_of;
use rperf_common::lock::postgres::is_lock;
use rperf_common::lock::{Family, FutexCall, kind};

use super::probe::Probe;
use super::tracepoint::PASS_ON;
use super::{queue, user_wait, wait_event};
use crate::{scope, task};

/// Versions before 14 set a latch with the first, and later ones with the second.
const SIGUSR1: u32 = 10;
const SIGURG: u32 = 23;

#[inline(always)]
pub fn lock_of(event: u32) -> Option<FutexCall> {
    let kind = kind::FUTEX | kind::POSTGRES;
    is_lock(event).then_some(FutexCall { address: event.into(), kind, value: 0 })
}

#[inline(always)]
pub fn latch_queue(pid: u32) -> u64 {
    key_of(pid.into(), u64::MAX - 1)
}

/// `rperf_futex_out` sees these waits end.
#[tracepoint]
pub fn rperf_epoll_in(context: TracePointContext) -> u32 {
    let ids = task::current_ids();
    if scope::has_current()
        && let Some(call) = lock_of(wait_event::current(ids.pid))
    {
        Probe::run(context.as_ptr(), Family::Futex, |probe| {
            user_wait::drop_current();
            user_wait::begin(probe, ids, &call, latch_queue(ids.pid));
        });
    }
    PASS_ON
}

#[raw_tracepoint]
pub fn rperf_set_latch(context: RawTracePointContext) -> i32 {
    if matches!(context.arg(0), SIGUSR1 | SIGURG)
        && let Some(queue) = queue::find(latch_queue(task::ids_of(context.arg(2)).pid))
        && scope::has_current()
    {
        let call = FutexCall { address: 0, kind: kind::FUTEX | kind::POSTGRES, value: 1 };
        Probe::run(context.as_ptr(), Family::Futex, |probe| user_wait::wake(probe, &call, queue));
    }
    0
}
