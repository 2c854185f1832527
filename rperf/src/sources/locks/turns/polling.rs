//! Finds pools in which one worker waits for events, and wakes another to take over when one comes.

use std::fs;

use crate::kernel::memory;

const MOST_THREADS: usize = 128;

const AWAITING_EVENTS: &[libc::c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_io_uring_enter,
];

/// Whether, right now, all of a group's threads that are not asleep on a futex only await events.
/// `threads` has each one's last futex. `None` if nobody is waiting on those.
pub fn are_only_polling(pid: u32, mut threads: Vec<(u32, u64)>) -> Option<bool> {
    threads.truncate(MOST_THREADS);
    memory::guarded(pid, move || {
        let (mut has_waiter, mut has_poller) = (false, false);
        for (tid, _) in &threads {
            let Ok(text) = fs::read_to_string(format!("/proc/{tid}/syscall")) else { continue };
            let mut words = text.split(' ');
            match words.next()?.parse() {
                Ok(libc::SYS_futex) => {
                    let address =
                        u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
                    has_waiter |= threads.iter().any(|(_, futex)| futex & !7 == address & !7);
                }
                Ok(call) if AWAITING_EVENTS.contains(&call) => has_poller = true,
                _ => return Some(false),
            }
        }
        has_waiter.then_some(has_poller)
    })
}
