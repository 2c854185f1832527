//! What a thread waits for, going by where it fell asleep.

use std::fs;
use std::sync::Arc;

use bytemuck::Zeroable;
use rperf_common::lock::{FutexCall, futex_kind, kind};
use rperf_common::scheduler::{CallDetails, PF_KTHREAD, Place, Sleep, subject, task_state};

use super::system_calls::SystemCall;
use crate::cache::Cache;
use crate::process::{Data, NoticedLock, Stack};
use crate::recorder::Session;
use crate::runtimes::Activity;
use crate::runtimes::native::waits::Use;
use crate::sources::clock::user_code;
use crate::text::paths::file_name;

/// The probes renew what is forgotten within a second.
const MOST_REMEMBERED: usize = 1 << 15;
/// No pointer is below this.
const PAGE_BYTES: u64 = 4096;

/// A stack at which a thread slept, and what for.
pub struct SleepPoint {
    pub pid: u32,
    pub stack: Stack,
    pub awaited: Awaited,
    pub activity: Activity,
    /// The identity of the file on a disk that its system call names.
    pub file: Option<u64>,
    /// Set if only its leaf is known, since its place had not been sampled yet.
    unsampled: Option<Sleep>,
}

#[derive(Clone)]
pub enum Awaited {
    /// `name` is the runtime's for the lock.
    Futex {
        data: Data,
        used_as: Use,
        name: Option<String>,
        call: FutexCall,
    },
    /// A lock that its runtime has a name and a number for.
    NamedLock(Object),
    FileLock(Object),
    /// A System V semaphore, by the id of its set.
    Semaphore(u64),
    Child,
    Timer,
    Signal,
    /// A connection, a request on an accepted one, or a terminal's input.
    Request(Object),
    /// Input from a pipe, a client's socket or any other file.
    Stream(Object),
    /// Room to write to a pipe or a socket.
    Room(Object),
    /// Any of several files, or of the operations in an io_uring.
    Poll(Object),
    /// The completion of asynchronous I/O.
    Disk,
    /// Something that only the kernel's stack tells: a disk, a page or a kernel lock.
    Kernel,
    /// To be continued, after a signal, a debugger or a freezer stopped it.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// Equal for all who wait on it.
    pub id: u64,
    pub name: String,
}

#[derive(Default)]
pub struct Sleeps {
    points: Cache<(u32, Sleep), Arc<SleepPoint>, MOST_REMEMBERED>,
    /// For a sleep that had no sample of its own.
    callers: ByPlace<(Stack, CallDetails)>,
    wakers: ByPlace<Stack>,
}

/// What was seen at a place of a process, or else there with other callers. Never in another
/// thread: a runtime parks all its threads alike, whatever they wait for.
struct ByPlace<T>(Cache<(u32, Place), T, MOST_REMEMBERED>);

impl<T> Default for ByPlace<T> {
    fn default() -> Self {
        Self(Cache::default())
    }
}

impl<T: Clone> ByPlace<T> {
    fn likenesses(place: Place) -> [Place; 2] {
        [place, Place { callers: 0, ..place }]
    }

    fn insert(&mut self, pid: u32, place: Place, value: T) {
        for place in Self::likenesses(place) {
            self.0.put((pid, place), value.clone());
        }
    }

    fn get(&self, pid: u32, place: Place) -> Option<&T> {
        Self::likenesses(place).iter().find_map(|place| self.0.peek(&(pid, *place)))
    }
}

impl Sleeps {
    pub fn learn(
        &mut self,
        (pid, tid, time): (u32, u32, u64),
        sleep: Sleep,
        (stack, details): (Stack, &CallDetails),
        session: &mut Session,
    ) {
        self.callers.insert(pid, sleep.place, (stack.clone(), *details));
        let point = point((pid, time), &sleep, stack, details, session);
        if let Awaited::Futex { data, used_as, call, .. } = &point.awaited {
            let lock = NoticedLock { pid, tid, call: *call, data: data.clone(), used_as: *used_as };
            session.processes.noticed_locks.add(lock);
        }
        self.points.put((pid, sleep), Arc::new(point));
    }

    pub fn knows(&self, pid: u32, sleep: &Sleep) -> bool {
        self.callers.0.contains(&(pid, sleep.place))
    }

    pub fn learn_waker(&mut self, pid: u32, place: Place, stack: Stack) {
        self.wakers.insert(pid, place, stack);
    }

    pub fn find_waker(&self, pid: u32, place: Place) -> Option<Stack> {
        if place.ip == 0 { None } else { self.wakers.get(pid, place).cloned() }
    }

    /// Gives a sleep the stack that a later one at its place was sampled with.
    pub fn complete(&mut self, point: &mut Arc<SleepPoint>, time: u64, session: &mut Session) {
        let (pid, Some(sleep)) = (point.pid, point.unsampled) else { return };
        if self.callers.get(pid, sleep.place).is_some() {
            if self.points.peek(&(pid, sleep)).is_some_and(|known| known.unsampled.is_some()) {
                self.points.pop(&(pid, sleep));
            }
            if let Some(better) = self.find((pid, time), sleep, session) {
                *point = better;
            }
        }
    }

    /// `None` for a thread that did not sleep.
    pub fn find(
        &mut self,
        (pid, time): (u32, u64),
        sleep: Sleep,
        session: &mut Session,
    ) -> Option<Arc<SleepPoint>> {
        if sleep.state == 0 {
            return None;
        }
        let guess = || {
            let like = self.callers.get(pid, sleep.place);
            let (stack, details) = match like {
                // The same code, so a file of the same kind, but another one.
                Some((stack, like)) => {
                    (stack.clone(), CallDetails { inode: 0, name: [0; 48], ..*like })
                }
                None => (leaf_alone((pid, time), sleep.place.ip, session), CallDetails::zeroed()),
            };
            let point = point((pid, time), &sleep, stack, &details, session);
            Arc::new(SleepPoint { unsampled: like.is_none().then_some(sleep), ..point })
        };
        Some(self.points.get_or_insert((pid, sleep), guess).clone())
    }
}

pub fn leaf_alone((pid, time): (u32, u64), ip: u64, session: &mut Session) -> Stack {
    if ip == 0 {
        return user_code::none(session);
    }
    let leaf = session.processes.code_at(pid, time, ip);
    session.processes.intern_stack(&[leaf])
}

fn point(
    (pid, time): (u32, u64),
    sleep: &Sleep,
    stack: Stack,
    details: &CallDetails,
    Session { processes, runtimes, .. }: &mut Session,
) -> SleepPoint {
    let space = processes.space_of(pid, time);
    let file = || file_of(pid, sleep.argument, details);
    let (Place { ip, sp, system_call, .. }, mode) = (sleep.place, details.mode & libc::S_IFMT);
    let own = |name: &str| Object { id: u64::from(pid) << 32 | sp >> 4, name: name.into() };
    let input = || match details.serves != 0 || mode == libc::S_IFCHR {
        true => Awaited::Request(file()),
        false => Awaited::Stream(file()),
    };
    let call = match SystemCall::of(system_call.into()) {
        SystemCall::Restart => restarted(sleep.argument, details),
        call => call,
    };
    let in_kernel = sleep.state & task_state::IN_KERNEL != 0;
    // Unlike a vfork, it sleeps only on the kernel's locks.
    let is_fork =
        i64::from(system_call) == libc::SYS_clone && sleep.argument & libc::CLONE_VFORK as u64 == 0;
    let awaited = match call {
        _ if sleep.state & task_state::HALTED != 0 => Awaited::Stopped,
        _ if sleep.lock_kind & kind::POSTGRES != 0 => {
            let (id, kind) = (sleep.argument, sleep.lock_kind);
            let name = runtimes.lock_name(
                space,
                &FutexCall { address: id, kind, value: 0 },
                Use::UNKNOWN,
                &stack,
            );
            Awaited::NamedLock(Object { id, name: name.unwrap_or("a lock of PostgreSQL's".into()) })
        }
        _ if sleep.state & task_state::NO_LOAD != 0 => Awaited::Signal,
        // A kernel thread, or a worker of io_uring, has no user code. Mostly it waits for work.
        _ if ip == 0 && (!in_kernel || details.task_flags & PF_KTHREAD != 0) => Awaited::Signal,
        SystemCall::Child if ip != 0 && !is_fork => Awaited::Child,
        _ if in_kernel || system_call < 0 => Awaited::Kernel,
        _ if sleep.subject == subject::TRIED_LOCK => Awaited::FileLock(file()),
        _ if sleep.subject == subject::POLLED_FILE => {
            let events = (sleep.argument >> 32) as i16;
            match events & (libc::POLLIN | libc::POLLOUT) {
                libc::POLLIN => input(),
                libc::POLLOUT => Awaited::Room(file()),
                _ => Awaited::Poll(file()),
            }
        }
        SystemCall::Futex => {
            let [operation, value] = details.arguments.map(|argument| argument as u32);
            let (kind, value) = match sleep.lock_kind {
                0 => (futex_kind(operation, value), value),
                kind => (kind, sleep.lock_class),
            };
            let call = FutexCall { address: sleep.argument, kind, value };
            let used_as = runtimes.classify((pid, time), &call, &stack, processes);
            Awaited::Futex {
                data: processes.data_at(pid, time, call.address),
                used_as,
                name: runtimes.lock_name(space, &call, used_as, &stack),
                call,
            }
        }
        SystemCall::FileLock => Awaited::FileLock(file()),
        SystemCall::Semaphore => Awaited::Semaphore(sleep.argument),
        SystemCall::Timer => Awaited::Timer,
        SystemCall::Select if sleep.argument as u32 == 0 => Awaited::Timer,
        SystemCall::Signal => Awaited::Signal,
        SystemCall::Accept => Awaited::Request(file()),
        SystemCall::Poll if sleep.argument == 0 => Awaited::Timer,
        SystemCall::Poll | SystemCall::Select | SystemCall::Epoll => Awaited::Poll(own("poll")),
        SystemCall::IoRing => Awaited::Poll(own("io_uring")),
        SystemCall::DiskEvents => Awaited::Disk,
        SystemCall::Read => input(),
        SystemCall::Write => Awaited::Room(file()),
        SystemCall::Connection | SystemCall::FileAccess => Awaited::Stream(file()),
        _ => Awaited::Stream(own("a system call")),
    };
    let names_file = matches!(call, SystemCall::Read | SystemCall::Write | SystemCall::FileAccess)
        && matches!(mode, libc::S_IFREG | libc::S_IFBLK | libc::S_IFDIR);
    SleepPoint {
        pid,
        activity: runtimes.activity(space, &stack, processes),
        stack,
        awaited,
        file: Some(details.inode).filter(|inode| names_file && *inode != 0),
        unsampled: None,
    }
}

/// The call that a restart goes on with. The registers still hold its arguments, and the kernel has
/// kept a futex's address and value, or a poll's files and their number.
fn restarted(first: u64, details: &CallDetails) -> SystemCall {
    let [second, third] = details.arguments.map(|argument| argument as u32);
    let is_futex_wait =
        matches!(second as i32 & libc::FUTEX_CMD_MASK, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET);
    match details.restart_value {
        _ if first < PAGE_BYTES || first != details.restart => SystemCall::Timer,
        value if value == third && is_futex_wait => SystemCall::Futex,
        _ => SystemCall::Poll,
    }
}

fn file_of(pid: u32, number: u64, details: &CallDetails) -> Object {
    let last_part = details.name.split(|byte| *byte == 0).next().unwrap_or_default();
    let last_part = String::from_utf8_lossy(last_part);
    let name = match details.mode & libc::S_IFMT {
        libc::S_IFSOCK => "a socket".into(),
        libc::S_IFIFO if last_part.is_empty() => "a pipe".into(),
        _ if last_part.is_empty() => "a file".into(),
        // The number may stand for another file by now.
        _ => (fs::read_link(format!("/proc/{pid}/fd/{}", number as u32)).ok())
            .map(|path| path.to_string_lossy().into_owned())
            .filter(|path| file_name(path).starts_with(&*last_part))
            .unwrap_or(last_part.into()),
    };
    // All eventfds and the like have one inode, which has no type.
    let is_own = details.inode != 0 && details.mode & libc::S_IFMT != 0;
    Object {
        id: if is_own { details.inode } else { u64::from(pid) << 32 | number & 0xffff_ffff },
        name,
    }
}
