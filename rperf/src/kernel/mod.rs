//! The kernel's interfaces, behind safe types that release what they own on drop.

pub mod bpf;
pub mod btf;
pub mod child;
pub mod cpu_time;
pub mod id_list;
pub mod kallsyms;
pub mod limits;
pub mod mapped_array;
pub mod memory;
pub mod perf_event;
pub mod perf_ring;
pub mod pmu;
pub mod process;
pub mod record;
pub mod sideband;
pub mod topology;
pub mod user;

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::{Interest, unix::AsyncFd};

/// Lets the runtime wait for a descriptor to become readable. To wait on one that is owned
/// elsewhere, such as a ring buffer's, pass a duplicate.
pub fn readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` holds it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// The clock of perf events, and of BPF's `ktime`, in nanoseconds.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
