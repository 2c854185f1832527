//! What ended a wait, going by what was running where the wake-up was made.

use rperf_common::scheduler::{Sleep, Wakeup, context, task_state};

use super::system_calls::SystemCall;
use crate::trace::schedule::Waker;

pub fn waker_of(wakeup: &Wakeup, sleep: &Sleep) -> Waker {
    let has = |bits: u32| wakeup.context as u32 & bits != 0;
    let awaited = SystemCall::of(sleep.place.system_call.into());
    let in_interrupt = has(context::HARD_INTERRUPT | context::SOFTIRQ);
    let is_uninterruptible = sleep.state & task_state::UNINTERRUPTIBLE != 0;
    // A local packet is delivered on its sender's way out of the network stack.
    let is_from_sender = has(context::BACKLOG)
        && !has(context::KERNEL_THREAD)
        && SystemCall::of(wakeup.place.system_call.into()).may_send();
    let is_disk = has(context::IO_WAIT)
        || awaited == SystemCall::DiskEvents
        || (in_interrupt && (has(context::EVENTFD) || awaited == SystemCall::IoRing))
        || (has(context::HARD_INTERRUPT) && is_uninterruptible);
    match () {
        _ if !in_interrupt && !has(context::KERNEL_THREAD) => Waker::Thread(wakeup.tid),
        _ if has(context::TIMER) || (in_interrupt && awaited == SystemCall::Timer) => Waker::Timer,
        _ if is_from_sender => Waker::Thread(wakeup.tid),
        _ if has(context::RECEIVING | context::BACKLOG) => Waker::Network,
        _ if is_disk => Waker::Disk,
        // Before Linux 6.4, the kernel does not show that it is receiving.
        _ if has(context::MAY_BE_RECEIVING) => Waker::Network,
        _ if in_interrupt || wakeup.tid == 0 => Waker::Unknown,
        _ => Waker::Thread(wakeup.tid),
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use libc::{SYS_epoll_pwait, SYS_futex, SYS_io_getevents, SYS_read, SYS_sendto};
    use rperf_common::scheduler::context::*;

    use super::*;

    #[test]
    fn a_thread_that_an_interrupt_lands_on_is_the_waker_only_if_it_sent_the_packet() {
        let local = SOFTIRQ | RECEIVING | BACKLOG;
        for (context, waker_call, sleeper_call, expected) in [
            (TARGET, SYS_futex, SYS_futex, Waker::Thread(7)),
            (local, SYS_sendto, SYS_read, Waker::Thread(7)),
            (local | TARGET, SYS_futex, SYS_read, Waker::Network),
            (local | KERNEL_THREAD, SYS_read, SYS_read, Waker::Network),
            (SOFTIRQ | RECEIVING | TARGET, SYS_sendto, SYS_read, Waker::Network),
            (SOFTIRQ | MAY_BE_RECEIVING, -1, SYS_epoll_pwait, Waker::Network),
            (SOFTIRQ | MAY_BE_RECEIVING | IO_WAIT, -1, SYS_read, Waker::Disk),
            (HARD_INTERRUPT | TIMER | TARGET, SYS_sendto, SYS_futex, Waker::Timer),
            (KERNEL_THREAD | TIMER, 0, SYS_read, Waker::Timer),
            (HARD_INTERRUPT, -1, SYS_io_getevents, Waker::Disk),
            (HARD_INTERRUPT | EVENTFD, -1, SYS_epoll_pwait, Waker::Disk),
            (HARD_INTERRUPT, -1, SYS_read, Waker::Unknown),
            (KERNEL_THREAD, 0, SYS_read, Waker::Thread(7)),
        ] {
            let (mut wakeup, mut sleep) = (Wakeup::zeroed(), Sleep::zeroed());
            (wakeup.tid, wakeup.context) = (7, context.into());
            (wakeup.place.system_call, sleep.place.system_call) =
                (waker_call as i32, sleeper_call as i32);
            assert_eq!(waker_of(&wakeup, &sleep), expected, "in context {context:#x}");
        }
    }
}
