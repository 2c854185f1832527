//! The system calls that threads wait in, by what they wait for.

use libc::*;

/// Their second argument is how many files they watch.
#[cfg(target_arch = "x86_64")]
pub const POLLS: [c_long; 2] = [SYS_ppoll, SYS_poll];
#[cfg(not(target_arch = "x86_64"))]
pub const POLLS: [c_long; 2] = [SYS_ppoll; 2];

/// The calls that a thread waits for a time with. `select` is the old way to.
#[cfg(target_arch = "x86_64")]
pub const TIMERS: [c_long; 4] = [SYS_nanosleep, SYS_clock_nanosleep, SYS_pselect6, SYS_select];
#[cfg(not(target_arch = "x86_64"))]
pub const TIMERS: [c_long; 4] = [SYS_nanosleep, SYS_clock_nanosleep, SYS_pselect6, SYS_pselect6];

/// The `libc` crate lacks these on some architectures.
const SYS_SENDFILE: c_long = if cfg!(target_arch = "x86_64") { 40 } else { 71 };
const SYS_IO_PGETEVENTS: c_long = if cfg!(target_arch = "x86_64") { 333 } else { 292 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SystemCall {
    Futex,
    /// `flock`, or `fcntl`, which waits only for a lock.
    FileLock,
    /// On a System V semaphore.
    Semaphore,
    /// For a child to end, or to call exec.
    Child,
    Timer,
    Signal,
    Accept,
    Read,
    Write,
    /// `select`, whose first argument is how many files it watches.
    Select,
    /// `poll`, whose second argument is.
    Poll,
    Epoll,
    IoRing,
    /// For the completion of asynchronous I/O.
    DiskEvents,
    /// Reads, writes or syncs a file that is no pipe or socket.
    FileAccess,
    /// Opens or closes a connection, or moves data from one file to another.
    Connection,
    /// Goes on with a call that has a timeout, after its thread was stopped.
    Restart,
    Yield,
    Other,
}

impl SystemCall {
    /// A page fault has a negative number.
    #[expect(non_upper_case_globals, reason = "libc's names")]
    pub fn of(number: i64) -> Self {
        match number as c_long {
            SYS_futex => Self::Futex,
            SYS_flock | SYS_fcntl => Self::FileLock,
            SYS_semop | SYS_semtimedop => Self::Semaphore,
            SYS_wait4 | SYS_waitid | SYS_clone | SYS_clone3 => Self::Child,
            SYS_nanosleep | SYS_clock_nanosleep => Self::Timer,
            SYS_restart_syscall => Self::Restart,
            SYS_rt_sigsuspend | SYS_rt_sigtimedwait => Self::Signal,
            SYS_accept | SYS_accept4 => Self::Accept,
            SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg => Self::Read,
            SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => Self::Write,
            SYS_pselect6 => Self::Select,
            SYS_epoll_pwait | SYS_epoll_pwait2 => Self::Epoll,
            SYS_io_uring_enter => Self::IoRing,
            SYS_io_getevents | SYS_IO_PGETEVENTS => Self::DiskEvents,
            SYS_pread64 | SYS_preadv | SYS_pwrite64 | SYS_pwritev | SYS_fsync | SYS_fdatasync
            | SYS_fallocate | SYS_ftruncate => Self::FileAccess,
            SYS_preadv2 => Self::Read,
            SYS_pwritev2 | SYS_SENDFILE | SYS_vmsplice => Self::Write,
            SYS_connect | SYS_shutdown | SYS_close | SYS_splice => Self::Connection,
            #[cfg(target_arch = "x86_64")]
            SYS_epoll_wait => Self::Epoll,
            SYS_sched_yield => Self::Yield,
            #[cfg(target_arch = "x86_64")]
            SYS_select => Self::Select,
            #[cfg(target_arch = "x86_64")]
            SYS_vfork => Self::Child,
            #[cfg(target_arch = "x86_64")]
            SYS_pause => Self::Signal,
            number if POLLS.contains(&number) => Self::Poll,
            _ => Self::Other,
        }
    }

    /// Whether it can send a packet. A read does when it makes room.
    pub fn may_send(self) -> bool {
        matches!(self, Self::Write | Self::Read | Self::Connection | Self::IoRing)
    }
}
