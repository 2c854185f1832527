//! A child process that is forked at once but runs its command only when released, so that
//! probes can be attached before the command's first instruction.
//!
//! A wake-up through a pipe makes both sides meet at the pipe's locks, and the report would blame
//! rperf for that wait. So a pipe only rouses the child before the measurement starts. From then
//! on each side polls, and neither sleeps on anything that the other touches.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Resource, getpid, getppid, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::limits::raise_open_files;
use super::process::{ENDING_SIGNALS, ProcessHandle, ends_a_run};
use super::user::SudoUser;

const POLL_EVERY: Duration = Duration::from_micros(20);
const LONGEST_POLL: Duration = Duration::from_millis(2);
/// Going to sleep takes the run queue's lock, and the release mostly comes sooner than this.
const SPIN_FOR: Duration = Duration::from_micros(400);

/// How a command's surroundings differ from rperf's.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub cpus: Option<Vec<u32>>,
    pub variables: Vec<(OsString, OsString)>,
    /// Standard input, output and error.
    pub streams: [Option<Arc<File>>; 3],
}

/// How a child ended, and the CPU time of it and of the children that it waited for.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub user: Duration,
    pub system: Duration,
}

/// What the two sides tell each other in shared memory.
#[repr(C)]
struct Handshake {
    is_awake: AtomicI32,
    may_run: AtomicI32,
    exec_errno: AtomicI32,
}

pub struct HeldChild {
    pub pid: u32,
    pub handle: ProcessHandle,
    /// Closing this without a byte, as rperf's death does, makes the child exit.
    gate: Option<OwnedFd>,
    /// Hangs up when the child execs or exits.
    before_exec: OwnedFd,
    shared: MmapRaw,
}

impl HeldChild {
    pub fn fork(
        command: &[OsString],
        user: Option<&SudoUser>,
        launch: &Launch,
    ) -> io::Result<Self> {
        let words = command.iter().map(|word| CString::new(word.clone().into_vec()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let variables = environment(user, launch)?;
        let (argv, envp) = (pointers(&words), pointers(&variables));
        let groups = user.map(SudoUser::groups).unwrap_or_default();
        let (open_files, parent) = (raise_open_files(), getpid());
        let caught: Vec<_> = ENDING_SIGNALS.into_iter().filter(|it| ends_a_run(*it)).collect();
        let (gate_read, gate_write) = pipe_with(PipeFlags::CLOEXEC)?;
        let (before_exec, _held_until_exec) = pipe_with(PipeFlags::CLOEXEC)?;
        let shared = shared_page()?;
        let handshake = handshake(&shared);

        // SAFETY: the child makes only system calls, on memory that was prepared above, and
        // never returns: it execs or exits.
        let pid = unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::close(gate_write.as_raw_fd());
                for signal in caught.iter().chain(&[libc::SIGPIPE]) {
                    libc::signal(*signal, libc::SIG_DFL);
                }
                if rustix::io::retry_on_intr(|| rustix::io::read(&gate_read, &mut [0u8])) != Ok(1) {
                    libc::_exit(0);
                }
                libc::close(gate_read.as_raw_fd());
                handshake.is_awake.store(1, SeqCst);
                let roused = Instant::now();
                while handshake.may_run.load(SeqCst) == 0 {
                    if roused.elapsed() < SPIN_FOR {
                        continue;
                    }
                    if getppid() != Some(parent) {
                        libc::_exit(0);
                    }
                    // Where starting takes long, the polls must not add up to CPU time.
                    sleep((roused.elapsed() / 4).clamp(POLL_EVERY, LONGEST_POLL));
                }
                let _ = setrlimit(Resource::Nofile, open_files);
                let has_streams = (0..).zip(&launch.streams).all(|(fd, file)| {
                    file.as_ref().is_none_or(|file| libc::dup2(file.as_raw_fd(), fd) == fd)
                });
                let became = |user: &SudoUser| {
                    libc::setgroups(groups.len(), groups.as_ptr()) == 0
                        && libc::setgid(user.gid) == 0
                        && libc::setuid(user.uid) == 0
                };
                if has_streams && user.is_none_or(became) {
                    libc::execvpe(argv[0], argv.as_ptr(), envp.as_ptr());
                }
                handshake.exec_errno.store(*libc::__errno_location(), SeqCst);
                libc::_exit(1);
            }
            u32::try_from(pid).map_err(|_| io::Error::last_os_error())?
        };
        if let Some(cpus) = &launch.cpus {
            let mut set = CpuSet::new();
            cpus.iter().for_each(|cpu| set.set(*cpu as usize));
            sched_setaffinity(Pid::from_raw(pid as i32), &set)?;
        }
        let handle = ProcessHandle::open(pid)?;
        Ok(Self { pid, handle, gate: Some(gate_write), before_exec, shared })
    }

    /// Wakes the child, which then polls until it is released. Call it just before measuring.
    pub fn rouse(&mut self) {
        if let Some(gate) = self.gate.take() {
            // A child that was killed meanwhile ends the run as any other exit does.
            let _ = rustix::io::write(&gate, &[1]);
            while handshake(&self.shared).is_awake.load(SeqCst) == 0 && self.is_before_exec() {
                sleep(POLL_EVERY);
            }
        }
    }

    /// Lets the child exec, and returns once it has, or has failed to.
    pub fn release(&mut self) -> io::Result<()> {
        self.rouse();
        handshake(&self.shared).may_run.store(1, SeqCst);
        while self.is_before_exec() {
            sleep(POLL_EVERY);
        }
        match handshake(&self.shared).exec_errno.load(SeqCst) {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    /// A poll that does not wait takes none of the pipe's locks.
    fn is_before_exec(&self) -> bool {
        let mut pipe = [PollFd::new(&self.before_exec, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut pipe, Some(&Timespec::default()))) == Ok(0)
    }

    /// Collects the child if it has exited.
    pub fn try_reap(&mut self) -> Option<Ended> {
        self.gate = None;
        let mut status = 0;
        // SAFETY: all-zero is a valid `rusage`, and both pointers are to locals of the right type.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(self.pid as i32, &mut status, libc::WNOHANG, &mut usage) > 0)
                .then_some(usage)?
        };
        let time =
            |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        Some(Ended {
            status: ExitStatus::from_raw(status),
            user: time(usage.ru_utime),
            system: time(usage.ru_stime),
        })
    }
}

fn shared_page() -> io::Result<MmapRaw> {
    let file = File::from(rustix::fs::memfd_create("rperf", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.set_len(size_of::<Handshake>() as u64)?;
    MmapRaw::map_raw(&file)
}

fn handshake(page: &MmapRaw) -> &Handshake {
    // SAFETY: the mapping is page-aligned, large enough and starts as zeros, and holds only atomics.
    unsafe { &*page.as_ptr().cast() }
}

fn pointers(strings: &[CString]) -> Vec<*const libc::c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}

fn environment(user: Option<&SudoUser>, launch: &Launch) -> io::Result<Vec<CString>> {
    let of_user = user.into_iter().flat_map(|user| {
        let name = user.name.clone().map(OsString::from);
        [("USER", name.clone()), ("LOGNAME", name), ("HOME", user.home())]
    });
    let of_launch = launch.variables.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
    let mut variables: Vec<_> = std::env::vars_os().collect();
    for (key, value) in of_user.map(|(key, value)| (OsString::from(key), value)).chain(of_launch) {
        variables.retain(|(other, _)| *other != key);
        variables.extend(value.map(|value| (key, value)));
    }
    let join = |(key, value): (OsString, OsString)| {
        CString::new([key.into_vec(), value.into_vec()].join(&b'='))
    };
    Ok(variables.into_iter().map(join).collect::<Result<_, _>>()?)
}
