//! One open perf event.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

/// Whose activity an event sees.
#[derive(Clone, Copy, Debug)]
pub enum PerfTarget<'a> {
    /// Everything on one CPU.
    Cpu(u32),
    /// One thread, on one CPU or on all.
    Thread { tid: u32, cpu: Option<u32> },
    /// A cgroup's threads on one CPU.
    Cgroup { folder: BorrowedFd<'a>, cpu: u32 },
}

impl PerfTarget<'_> {
    pub fn cpu(&self) -> Option<u32> {
        match *self {
            Self::Cpu(cpu) | Self::Cgroup { cpu, .. } => Some(cpu),
            Self::Thread { cpu, .. } => cpu,
        }
    }
}

pub struct PerfEvent(File);

impl PerfEvent {
    pub fn open(
        attr: &perf_event_attr,
        place: PerfTarget,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let mut attr = *attr;
        attr.size = size_of::<perf_event_attr>() as u32;
        let (pid, flags) = match place {
            PerfTarget::Cpu(_) => (-1, 0),
            PerfTarget::Thread { tid, .. } => (tid as i32, 0),
            PerfTarget::Cgroup { folder, .. } => (folder.as_raw_fd(), PERF_FLAG_PID_CGROUP),
        };
        let cpu = place.cpu().map_or(-1, |cpu| cpu as i32);
        let leader = leader.map_or(-1, AsRawFd::as_raw_fd);
        // SAFETY: `attr` is a local of the size it states, and a new descriptor has no other owner.
        unsafe {
            let fd = checked(perf_event_open(
                &mut attr,
                pid,
                cpu,
                leader,
                (flags | PERF_FLAG_FD_CLOEXEC).into(),
            ))?;
            Ok(Self(File::from_raw_fd(fd)))
        }
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the argument is no pointer.
        checked(unsafe { ioctls::ENABLE(self.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: as in `enable`.
        checked(unsafe { ioctls::DISABLE(self.as_raw_fd(), 0) }).map(drop)
    }

    /// Begins a new sampling period of this length now.
    pub fn restart(&self, period: u64) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the kernel reads the period during the call.
        checked(unsafe { ioctls::PERIOD(self.as_raw_fd(), (&raw const period) as u64) }).map(drop)
    }

    /// Enables the event for this many more overflows. The kernel refuses inherited events.
    pub fn refresh(&self, overflows: i32) -> io::Result<()> {
        // SAFETY: as in `enable`.
        checked(unsafe { ioctls::REFRESH(self.as_raw_fd(), overflows) }).map(drop)
    }

    /// Sends this event's records to the ring buffer of `other`, which must be on the same CPU.
    pub fn redirect_to(&self, other: &Self) -> io::Result<()> {
        // SAFETY: as in `enable`.
        checked(unsafe { ioctls::SET_OUTPUT(self.as_raw_fd(), other.as_raw_fd()) }).map(drop)
    }

    /// Runs a `perf_event` program on each overflow, for as long as the event is open.
    pub fn attach_program(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: as in `enable`.
        checked(unsafe { ioctls::SET_BPF(self.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }

    /// Reads the words of the event's `read_format`, and returns how many there were.
    pub fn read(&self, words: &mut [u64]) -> io::Result<usize> {
        Ok((&self.0).read(bytemuck::cast_slice_mut(words))? / size_of::<u64>())
    }
}

impl AsRawFd for PerfEvent {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
