//! What the kernel means when it refuses to open an event.

use std::io;

use anyhow::{Error, anyhow};
use rustix::process::{Resource, getrlimit};

use super::scope::EventScope;

pub enum Refusal {
    /// The thread has exited, or the CPU has gone offline.
    Gone,
    Unsupported,
    Forbidden,
    Fatal,
}

impl Refusal {
    pub fn of(error: &io::Error, scope: EventScope) -> Self {
        let is_offline =
            |cpu| crate::kernel::id_list::online_cpus().is_ok_and(|online| !online.contains(&cpu));
        match error.raw_os_error().unwrap_or_default() {
            libc::ESRCH => Self::Gone,
            libc::ENODEV if scope.cpu.is_some_and(is_offline) => Self::Gone,
            libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL | libc::ENODEV | libc::ENXIO => {
                Self::Unsupported
            }
            libc::EACCES | libc::EPERM => Self::Forbidden,
            _ => Self::Fatal,
        }
    }
}

/// `kernel.perf_event_paranoid is 2`.
pub fn paranoia() -> String {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    format!("kernel.perf_event_paranoid is {}", level.as_deref().map_or("unknown", str::trim))
}

/// The cause and the cure. `files` is how many events the whole measurement opens.
pub fn explain(error: &io::Error, event: &str, scope: EventScope, files: usize) -> Error {
    let cure = match (error.raw_os_error().unwrap_or_default(), scope.tid) {
        (libc::EACCES | libc::EPERM, _) if rustix::process::geteuid().is_root() => {
            "in a container, add CAP_PERFMON and allow the perf_event_open system call".into()
        }
        (libc::EACCES | libc::EPERM, None) => {
            format!("{}, and whole CPUs need 0 or less; use sudo, or count a command", paranoia())
        }
        (libc::EACCES | libc::EPERM, Some(_)) => format!(
            "{}: your own processes need 2 or less, their kernel code 1 or less; use sudo",
            paranoia()
        ),
        (libc::EMFILE | libc::ENFILE, _) => format!(
            "the events need {files} open files, and the limit is {}; raise it with `ulimit -n`, \
             name fewer events with -e, or count a cgroup with -G",
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
        ),
        (libc::ENOENT | libc::EBADF, _) if scope.cgroup.is_some() => {
            "the cgroup lacks the perf_event controller, which is mounted as version 1 or waits for \
             any controller to be named in the root's cgroup.subtree_control; use -p".into()
        }
        (libc::ENOSYS, _) => "this kernel lacks CONFIG_PERF_EVENTS, or a sandbox hides it".into(),
        (libc::EBUSY, _) => "another program has the PMU to itself; stop it first".into(),
        _ => "see `rperf list` for what this machine can count".into(),
    };
    anyhow!("cannot count {event}: {error}; {cure}")
}
