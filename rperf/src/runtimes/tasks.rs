//! How a runtime shows its tasks: goroutines, futures, coroutines or virtual threads.
//!
//! A [`TaskReader`] reads the target's memory while that runs on, so any structure may be torn or
//! hostile. `sources::tasks` calls it on a thread of its own, and decides which tasks to look at
//! and how often.

use std::ops::Range;
use std::sync::Arc;

use super::native::waits::LockType;
use crate::process::NamedFrame;
use crate::trace::Primitive;

/// Each call does a bounded amount of work, of a few milliseconds at most.
pub trait TaskReader: Send {
    /// The addresses of tasks that are new since the last call. Known ones are ignored, and a long
    /// list may come in parts. The error is a sentence on why the tasks are not seen; it is shown
    /// if no task has ever been found.
    fn discover(&mut self, memory: &dyn Memory) -> Result<Vec<u64>, String>;

    /// The state of each task, as cheaply as possible. `None` for one that is gone: it is not asked
    /// for again, unless `discover` gives it anew.
    fn glance(&mut self, memory: &dyn Memory, tasks: &[u64]) -> Vec<Option<Glance>>;

    /// What a task waits for, just after a glance that found it waiting. `None` if it is torn.
    fn wait(&mut self, memory: &dyn Memory, task: u64) -> Option<TaskWait>;

    /// Whether a task's stamp changes each time that it runs, so that an equal one means the same wait.
    fn stamps_every_run(&self) -> bool {
        false
    }

    /// What the naming thread makes of each wait's frames.
    fn interpreter(&self) -> Interpreter {
        |_, kind| kind
    }

    /// What it makes of each thread's functions, leaf first.
    fn errand_finder(&self) -> ErrandFinder {
        |_| None
    }
}

/// Given a wait's frames with their debug info, it marks those of libraries as the runtime's, and
/// corrects what the reader took the wait for.
pub type Interpreter = fn(&mut [NamedFrame], WaitKind) -> WaitKind;

pub type ErrandFinder = fn(&[String]) -> Option<Errand>;

/// What a thread does for a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    /// It helps the collector, on a stack that lacks the code which allocated.
    Assisting,
    /// It spins for one of the tasks' locks, or wakes that lock's waiters.
    Locking,
    /// It polls a task, and runs no other until that returns.
    Polling,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glance {
    pub state: TaskState,
    /// Equal for tasks that were started with the same function, such as that function's address.
    /// Where there are too many of one family, some stand for the others.
    pub family: u64,
    /// Any value that is likely to change when the task has run, and does not while it waits.
    pub stamp: u64,
    /// Where [`super::runtime::Runtime::running_task`] points while this task runs. It may be empty.
    pub own_memory: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskState {
    /// On a thread, which may itself be blocked.
    Running,
    /// It lacks only a thread.
    Ready,
    Waiting,
    /// It has ended, and its address is kept for another task.
    Unused,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskWait {
    /// Leaf first. The outermost frame that is not the runtime's names the task.
    pub frames: Arc<[TaskFrame]>,
    pub kind: WaitKind,
    /// The address of the lock, channel or the like. Zero if it is not known: the waits at one
    /// site are then taken to be for one object.
    pub object: u64,
    /// The lock's, where its runtime has one for it.
    pub name: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TaskFrame {
    /// Of an instruction in the target.
    Address(u64),
    Named(NamedFrame),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WaitKind {
    /// A wait of [`Primitive::Pool`] is the runtime's own, and is left out of a trace.
    pub primitive: Primitive,
    /// Such as `mutex` or `channel`.
    pub type_name: &'static str,
    /// The type under which `lock` lists it, if it does.
    pub lock_type: Option<LockType>,
    /// How far the wait's `object` lies inside the real one. `None` if it is the waiter's own, as
    /// in a connection pool: all such waits of a type are then for one object.
    pub object_offset: Option<u8>,
    /// Uprobes see such waits too, and more exactly.
    pub is_probed: bool,
}

impl WaitKind {
    /// The task has given way to others, and lacks only a thread.
    pub const READY: Self = Self::new(Primitive::Pool, "ready");

    pub const fn new(primitive: Primitive, type_name: &'static str) -> Self {
        Self { primitive, type_name, lock_type: None, object_offset: Some(0), is_probed: false }
    }

    pub const fn lock(lock_type: LockType, type_name: &'static str) -> Self {
        Self { lock_type: Some(lock_type), ..Self::new(Primitive::Lock, type_name) }
    }
}

/// A process's memory.
pub trait Memory {
    /// Fills `bytes` as far as the memory can be read, and returns that length.
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize;

    /// `count` words at each address, one run after the other. What cannot be read is zero.
    fn words_at_each(&self, addresses: &[u64], count: usize) -> Vec<u64> {
        let mut words = vec![0; addresses.len() * count];
        for (address, run) in addresses.iter().zip(words.chunks_mut(count.max(1))) {
            self.read(*address, bytemuck::cast_slice_mut(run));
        }
        words
    }
}

impl dyn Memory + '_ {
    /// As many of `count` words as can be read.
    pub fn words(&self, address: u64, count: usize) -> Vec<u64> {
        let mut words = vec![0; count];
        let length = self.read(address, bytemuck::cast_slice_mut(&mut words));
        words.truncate(length / 8);
        words
    }

    pub fn value<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        (self.read(address, bytemuck::bytes_of_mut(&mut value)) == size_of::<T>()).then_some(value)
    }
}

/// `/proc/PID/mem`.
impl Memory for std::fs::File {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        std::os::unix::fs::FileExt::read_at(self, bytes, address).unwrap_or(0)
    }
}

/// Words from address zero on, for tests.
#[cfg(test)]
impl Memory for Vec<u64> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let rest =
            bytemuck::cast_slice::<u64, u8>(self).get(address as usize..).unwrap_or_default();
        let length = rest.len().min(bytes.len());
        bytes[..length].copy_from_slice(&rest[..length]);
        length
    }
}
