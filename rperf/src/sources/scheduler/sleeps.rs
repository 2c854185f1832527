//! What a thread waits for, going by where it fell asleep.

use std::fs;
use std::sync::Arc;

use bytemuck::Zeroable;
use rperf_common::lock::{FutexCall, futex_kind, kind};
use rperf_common::scheduler::{CallDetails, POSTGRES_LOCK, Sleep, task_state};
use rustc_hash::FxHashMap;

use super::system_calls::SystemCall;
use crate::paths::file_name;
use crate::process::{Data, Stack};
use crate::recorder::Session;
use crate::runtimes::Activity;
use crate::runtimes::native::waits::Use;

/// The probes renew what is forgotten within a second.
const MOST_REMEMBERED: usize = 1 << 15;

/// A stack at which a thread slept, and what for.
#[derive(Debug)]
pub struct SleepPoint {
    pub pid: u32,
    pub stack: Stack,
    pub awaited: Awaited,
    pub activity: Activity,
}

#[derive(Clone, Debug)]
pub enum Awaited {
    /// `name` is the runtime's for the lock.
    Futex {
        data: Data,
        used_as: Use,
        name: Option<String>,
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
    /// A pipe, a client's socket, or several files at once.
    Stream(Object),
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
    points: FxHashMap<(u32, Sleep), Arc<SleepPoint>>,
    /// By process, instruction and stack pointer, for a sleep that had no sample of its own.
    callers: FxHashMap<(u32, u64, u64), (Stack, CallDetails)>,
}

impl Sleeps {
    pub fn learn(
        &mut self,
        (pid, time): (u32, u64),
        sleep: Sleep,
        (stack, details): (Stack, &CallDetails),
        session: &mut Session,
    ) {
        if self.points.len() >= MOST_REMEMBERED {
            *self = Self::default();
        }
        self.callers.insert((pid, sleep.ip, sleep.sp), (stack.clone(), *details));
        self.points.insert((pid, sleep), point((pid, time), &sleep, stack, details, session));
    }

    pub fn knows(&self, pid: u32, sleep: &Sleep) -> bool {
        self.callers.contains_key(&(pid, sleep.ip, sleep.sp))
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
        if self.points.len() >= MOST_REMEMBERED {
            self.points.clear();
        }
        let guess = || {
            let (stack, details) = match self.callers.get(&(pid, sleep.ip, sleep.sp)) {
                // The same code, so a file of the same kind, but another one.
                Some((stack, like)) => {
                    (stack.clone(), CallDetails { inode: 0, name: [0; 48], ..*like })
                }
                None => (leaf_alone((pid, time), sleep.ip, session), CallDetails::zeroed()),
            };
            point((pid, time), &sleep, stack, &details, session)
        };
        Some(self.points.entry((pid, sleep)).or_insert_with(guess).clone())
    }
}

pub fn leaf_alone((pid, time): (u32, u64), ip: u64, session: &mut Session) -> Stack {
    let leaf = session.processes.code_at(pid, time, ip);
    session.processes.intern_stack(&[leaf])
}

fn point(
    (pid, time): (u32, u64),
    sleep: &Sleep,
    stack: Stack,
    details: &CallDetails,
    Session { processes, runtimes, .. }: &mut Session,
) -> Arc<SleepPoint> {
    let space = processes.space_of(pid, time);
    let file = || file_of(pid, sleep.argument, details);
    let kind = details.mode & libc::S_IFMT;
    let several = || Object { id: u64::from(pid) << 32 | sleep.sp >> 4, name: "poll".into() };
    let awaited = match SystemCall::of(sleep.system_call.into()) {
        _ if sleep.state & task_state::HALTED != 0 => Awaited::Stopped,
        _ if sleep.system_call == POSTGRES_LOCK => {
            let (id, kind) = (sleep.argument, kind::FUTEX | kind::POSTGRES);
            let name =
                runtimes.lock_name(space, &FutexCall { address: id, kind, value: 0 }, &stack);
            Awaited::NamedLock(Object { id, name: name.unwrap_or("a lock of PostgreSQL's".into()) })
        }
        SystemCall::Child => Awaited::Child,
        // A kernel thread has no user registers, and waits for work.
        _ if sleep.ip == 0 || sleep.state & task_state::NO_LOAD != 0 => Awaited::Signal,
        _ if sleep.state & task_state::IN_KERNEL != 0 || sleep.system_call < 0 => Awaited::Kernel,
        SystemCall::Futex => {
            let [operation, value] = details.arguments.map(|argument| argument as u32);
            let call =
                FutexCall { address: sleep.argument, kind: futex_kind(operation, value), value };
            Awaited::Futex {
                data: processes.data_at(pid, time, call.address),
                used_as: runtimes.classify((pid, time), &call, &stack, processes),
                name: runtimes.lock_name(space, &call, &stack),
            }
        }
        SystemCall::FileLock => Awaited::FileLock(file()),
        SystemCall::Semaphore => Awaited::Semaphore(sleep.argument),
        SystemCall::Timer => Awaited::Timer,
        SystemCall::Select if sleep.argument as u32 == 0 => Awaited::Timer,
        SystemCall::Signal => Awaited::Signal,
        SystemCall::Accept => Awaited::Request(file()),
        SystemCall::Read if details.serves != 0 || kind == libc::S_IFCHR => {
            Awaited::Request(file())
        }
        SystemCall::Poll | SystemCall::Select if details.serves != 0 => Awaited::Request(several()),
        SystemCall::Poll | SystemCall::Select => Awaited::Stream(several()),
        SystemCall::Read | SystemCall::Write => Awaited::Stream(file()),
        SystemCall::Yield | SystemCall::Other => {
            Awaited::Stream(Object { name: "a system call".into(), ..several() })
        }
    };
    Arc::new(SleepPoint {
        pid,
        activity: runtimes.activity(space, &stack, processes),
        stack,
        awaited,
    })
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
