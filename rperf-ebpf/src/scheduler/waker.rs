//! What is running where a wake-up is made. It is read from the kernel's own state, since
//! tracepoints on timers, softirqs and block requests would cost every other process too.

use rperf_common::scheduler::{PF_KTHREAD, context};
use rperf_common::settings::ABSENT;

use super::current::Current;
use super::maps::SCHEDULER_SETTINGS;
use crate::memory::{pointer, read};
use crate::opaque::is_zero;
use crate::{cpu, scope, setting, task};

/// The bit of the preemption count that means a softirq is being served.
const IN_SOFTIRQ: u32 = 0x100;
const HARD_HRTIMER_BASES: u32 = 4;
const MOST_TIMER_BASES: u32 = 3;
const NAPI_SCHEDULED: u32 = 1;

macro_rules! layout {
    ($field:ident) => {
        setting!(SCHEDULER_SETTINGS.wakers.$field)
    };
}

/// Bits of `context`, for a wake-up of the task `woken`. It is exported, as is the next, so that the
/// verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_waker_context(woken: u64, pid: u32, tid: u32) -> u32 {
    let Some(cpu) = cpu::of(cpu::id()) else { return 0 };
    let flags = Current::get().flags();
    let mut found = match scope::interrupt_bits(cpu) {
        0 => 0,
        IN_SOFTIRQ => context::SOFTIRQ,
        _ => context::HARD_INTERRUPT,
    };
    found |= u32::from(flags & PF_KTHREAD != 0) * context::KERNEL_THREAD;
    if found != 0 {
        found |= rperf_kernel_context(woken, found & context::HARD_INTERRUPT);
    }
    found | (u32::from(tid != 0 && scope::has(task::Ids { pid, tid })) * context::TARGET)
}

/// In an interrupt, or in a kernel thread, which is where `PREEMPT_RT` runs most handlers.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_kernel_context(woken: u64, in_hard_interrupt: u32) -> u32 {
    let Some(cpu) = cpu::of(cpu::id()) else { return 0 };
    let mut found = 0;
    if in_hard_interrupt == 0 {
        let backlog: u32 = read(scope::per_cpu(cpu, layout!(backlog_state)), 0);
        if backlog & NAPI_SCHEDULED != 0 {
            found = context::BACKLOG;
        }
        if layout!(in_net_rx_action) == ABSENT {
            found |= u32::from(scope::interrupt_bits(cpu) != 0) * context::MAY_BE_RECEIVING;
        } else if read::<u32>(scope::per_cpu(cpu, layout!(in_net_rx_action)), 0) as u16 != 0 {
            // That is two flags: for the softirq, and for a device's own thread.
            return found | context::RECEIVING;
        }
    }
    found
        | (rperf_runs_timer(in_hard_interrupt) * context::TIMER)
        | (bit(woken, layout!(in_iowait_bit)) * context::IO_WAIT)
        | (bit(task::current(), layout!(in_eventfd_bit)) * context::EVENTFD)
}

/// 1 or 0.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_runs_timer(in_hard_interrupt: u32) -> u32 {
    let Some(cpu) = cpu::of(cpu::id()) else { return 0 };
    let (hrtimers, mut running) = (scope::per_cpu(cpu, layout!(running_hrtimer)), 0);
    let first = if in_hard_interrupt != 0 { 0 } else { HARD_HRTIMER_BASES };
    for base in first..first + HARD_HRTIMER_BASES {
        running |= pointer(hrtimers, base * layout!(hrtimer_base_size));
    }
    if in_hard_interrupt == 0 {
        let wheel = scope::per_cpu(cpu, layout!(running_timer));
        for base in (0..MOST_TIMER_BASES).filter(|base| *base < layout!(timer_bases)) {
            running |= pointer(wheel, base * layout!(timer_base_size));
        }
    }
    is_zero(running) as u32 ^ 1
}

#[inline(always)]
fn bit(task: u64, position: u32) -> u32 {
    if position == ABSENT { 0 } else { read::<u32>(task, position / 8) >> (position % 8) & 1 }
}
