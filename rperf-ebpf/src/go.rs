//! Uprobes on the calls by which Go's runtime puts a goroutine to sleep on a semaphore, and wakes one.

use aya_ebpf::helpers::generated::bpf_get_current_cgroup_id;
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::RingBuf;
use aya_ebpf::programs::ProbeContext;
use rperf_common::cpu::Loss;
use rperf_common::go::{GoArguments, SemaphoreEvent};

use crate::memory::read;
use crate::user_stack::{self, SavedRegisters, read_user};
use crate::{cpu, scope, setting, task};

#[unsafe(no_mangle)]
static GO_ARGUMENTS: GoArguments = [0; 4];

#[map]
static GO_EVENTS: RingBuf = RingBuf::with_byte_size(1, 0);

#[inline(always)]
fn argument<const INDEX: usize>() -> u64 {
    read(SavedRegisters::of_current().0, setting!(GO_ARGUMENTS[INDEX]))
}

/// On the call of `(*semaRoot).queue(semaphore, sleeper, lifo)`.
#[uprobe]
pub fn rperf_go_sleep(_: ProbeContext) -> u32 {
    send(argument::<2>(), argument::<1>());
    0
}

/// On the call of `readyWithTime(sleeper, skip)`.
#[uprobe]
pub fn rperf_go_wake(_: ProbeContext) -> u32 {
    send(argument::<0>(), 0);
    0
}

#[inline(always)]
fn send(sleeper: u64, semaphore: u64) {
    let Some(cpu) = cpu::measuring() else { return };
    let Some(mut entry) = GO_EVENTS.reserve::<SemaphoreEvent>(0) else {
        return cpu::lose(cpu, Loss::SampleRingFull);
    };
    // SAFETY: ring memory is mapped, and any bits are a valid `SemaphoreEvent`.
    let event = unsafe { entry.assume_init_mut() };
    let ids = task::current_ids();
    (event.time_ns, event.pid, event.tid) = (cpu::now(), ids.pid, ids.tid);
    (event.sleeper, event.semaphore, event.comm) = (sleeper, semaphore, scope::current_comm());
    event.goroutine = argument::<3>();
    // SAFETY: the helper takes no arguments and cannot fail.
    event.cgroup = unsafe { bpf_get_current_cgroup_id() };
    // Go always keeps frame pointers. A goroutine's first is zero, and reading there is slow.
    let mut frame = SavedRegisters::of_current().for_unwinding().fp;
    for caller in &mut event.callers {
        if frame == 0 {
            *caller = 0;
            break;
        }
        [frame, *caller] = read_user(frame);
    }
    entry.submit(user_stack::wakeup(&GO_EVENTS, false));
}
