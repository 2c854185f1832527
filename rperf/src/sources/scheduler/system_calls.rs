//! The system calls that threads wait in, by what they wait for.

use libc::*;

#[cfg(target_arch = "x86_64")]
pub const POLLING: &[c_long] = &[
    SYS_epoll_pwait,
    SYS_epoll_pwait2,
    SYS_ppoll,
    SYS_pselect6,
    SYS_io_uring_enter,
    SYS_epoll_wait,
    SYS_poll,
    SYS_select,
];
#[cfg(not(target_arch = "x86_64"))]
pub const POLLING: &[c_long] =
    &[SYS_epoll_pwait, SYS_epoll_pwait2, SYS_ppoll, SYS_pselect6, SYS_io_uring_enter];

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
    Poll,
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
            // Only calls that have a timeout go on by a restart, after their thread was stopped.
            SYS_nanosleep | SYS_clock_nanosleep | SYS_restart_syscall => Self::Timer,
            SYS_rt_sigsuspend | SYS_rt_sigtimedwait => Self::Signal,
            SYS_accept | SYS_accept4 => Self::Accept,
            SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg => Self::Read,
            SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => Self::Write,
            SYS_pselect6 => Self::Select,
            SYS_sched_yield => Self::Yield,
            #[cfg(target_arch = "x86_64")]
            SYS_select => Self::Select,
            #[cfg(target_arch = "x86_64")]
            SYS_vfork => Self::Child,
            #[cfg(target_arch = "x86_64")]
            SYS_pause => Self::Signal,
            number if POLLING.contains(&number) => Self::Poll,
            _ => Self::Other,
        }
    }
}
