//! The kernel's interfaces, behind safe types that release what they own on drop.

pub mod bpf;
pub mod btf;
pub mod cgroup;
pub mod child;
pub mod cpu_time;
pub mod folder;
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
use std::sync::LazyLock;

use tokio::io::{Interest, unix::AsyncFd};

/// Lets the runtime wait for a descriptor to become readable. To wait on one that is owned
/// elsewhere, such as a ring buffer's, pass a duplicate.
pub fn readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` holds it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// The clock of perf events, and of BPF's `ktime`, in nanoseconds.
pub fn now() -> u64 {
    // A time namespace shifts rperf's own clock, and not those.
    static OFFSET_NS: LazyLock<i64> = LazyLock::new(|| monotonic_offset_ns().unwrap_or(0));
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec - *OFFSET_NS) as u64
}

/// How far rperf's time namespace puts `CLOCK_MONOTONIC` ahead.
fn monotonic_offset_ns() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    Some(numbers.next()?? * 1_000_000_000 + numbers.next()??)
}
