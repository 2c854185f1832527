//! Handles on other processes, and the signals that end rperf's own runs.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::unix::AsyncFd;

use super::readable;

pub const ENDING_SIGNALS: [libc::c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

/// Whether one of those is to be caught. Under `nohup`, SIGHUP stays ignored.
pub fn ends_a_run(signal: libc::c_int) -> bool {
    // SAFETY: all-zero is a valid `sigaction`, and without a new action the call only reads.
    let is_ignored = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    };
    !(signal == libc::SIGHUP && is_ignored)
}

/// A handle on a process that stays true when its id is used again.
pub struct ProcessHandle(AsyncFd<OwnedFd>);

impl ProcessHandle {
    pub fn open(pid: u32) -> io::Result<Self> {
        let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::NotFound)?;
        readable(pidfd_open(pid, PidfdFlags::empty())?).map(Self)
    }

    pub async fn exited(&self) {
        let _ = self.0.readable().await;
    }

    pub fn terminate(&self) {
        // It may have exited already, which is what was wanted.
        let _ = pidfd_send_signal(self.0.get_ref(), Signal::TERM);
    }
}
