//! Handles on other processes, and the signals that end rperf's own runs.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::thread::{CpuSet, sched_getaffinity};
use tokio::io::unix::AsyncFd;

use super::id_list::IdList;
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

/// Whether a process or a thread has this id. One that has exited does until it is reaped.
pub fn exists(id: u32) -> bool {
    Path::new(&format!("/proc/{id}")).exists()
}

/// Whether a thread has not exited yet.
pub fn is_alive(tid: u32) -> bool {
    let stat = std::fs::read(format!("/proc/{tid}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    after_name.get(1).is_some_and(|state| !b"ZX".contains(state))
}

/// The CPUs that a thread may run on.
pub fn affinity_of(tid: u32) -> Option<IdList> {
    let set = sched_getaffinity(Some(Pid::from_raw(tid as i32)?)).ok()?;
    let members = (0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu));
    Some(members.map(|cpu| cpu as u32).collect())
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
