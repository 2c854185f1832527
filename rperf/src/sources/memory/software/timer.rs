//! A timer that is finer than the runtime's, which counts in milliseconds.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::unix::AsyncFd;

pub struct Timer {
    fd: AsyncFd<OwnedFd>,
    deadline: Instant,
}

impl Timer {
    pub fn after(delay: Duration) -> io::Result<Self> {
        let fd = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let mut timer = Self { fd: crate::kernel::readable(fd)?, deadline: Instant::now() };
        timer.set(delay);
        Ok(timer)
    }

    pub fn set(&mut self, delay: Duration) {
        self.deadline = Instant::now() + delay;
        let it_value = delay.try_into().unwrap_or_default();
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        // It fails only for a time that is out of range.
        let _ = time::timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &once);
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Completes once for each [`Timer::set`]. Safe to cancel.
    pub async fn expired(&self) {
        match self.fd.readable().await {
            Ok(mut guard) => guard.clear_ready(),
            Err(_) => tokio::time::sleep_until(self.deadline.into()).await,
        }
    }
}
