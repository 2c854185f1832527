//! What actors wait on, and the memory that cores fight over.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::SiteId;
use crate::schema::Kind;

/// An index of a trace's list.
pub type ResourceId = usize;

/// Where an actor waited, and on what.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WaitPoint {
    pub resource: ResourceId,
    pub site: SiteId,
    /// Equal for the actors that wait on one object. A resource may stand for many objects.
    pub queue: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    pub primitive: Primitive,
    /// Such as `mutex`.
    pub type_name: String,
}

/// The `type_name` of a lock of `flock` or `fcntl`.
pub const FILE_LOCK: &str = "file lock";

/// The `type_name` of each of the kernel's locks.
pub const KERNEL_LOCK: &str = "kernel lock";

/// The `type_name` of what the threads of a collector, a compiler or a scheduler idle on.
pub const RUNTIME_POOL: &str = "runtime pool";

/// One lock, or another futex. A resource that is a class has several.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LockInstance {
    pub resource: ResourceId,
    /// As in the points of its waits.
    pub queue: u64,
    /// Its own, such as `buckets[17].lock`.
    pub name: String,
    pub pid: Option<u32>,
    pub address: Option<u64>,
    /// Only if it records its owner, and threads seemed stuck on it.
    pub owners: Vec<Owner>,
}

/// The thread that held a lock when that was last read for the sake of `waiter`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Owner {
    pub waiter: u32,
    pub tid: u32,
    pub read_at: u64,
}

/// When one lock was held, as its word showed at the clock's samples.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Holding {
    pub resource: ResourceId,
    /// As in the points of its waits.
    pub queue: u64,
    /// When its word was read, at each sample of its process.
    pub watched: Vec<Range<u64>>,
    /// Whether the word says which thread holds it.
    pub has_owner: bool,
    /// The samples at which any thread held it, by index and in order.
    pub held: Vec<u32>,
    /// Those of them whose own thread did.
    pub owned: Vec<u32>,
}

/// What the code of a waiter and of its waker tells of the wake-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handoff {
    /// A task that runs in a pool gives the pool another.
    Work,
    Barrier,
    /// The waker is in the very call that the other waits in: a queue's takers pass a signal on.
    Relay,
    /// The function that waits also wakes, as a barrier's does.
    InOneFunction,
    Unknown,
}

/// What is known of a wait before its behaviour is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Primitive {
    Lock,
    Semaphore,
    Barrier,
    /// A known thread pool or runtime, out of work.
    Pool,
    /// A condition variable, a channel's receiving end or an unknown futex.
    Signal,
    /// The end of a thread or a process, or a signal.
    Join,
    Timer,
    /// Where work comes in from outside: a listening or accepted socket, or a terminal.
    Request,
    /// Input from a pipe, or from a connection that the program opened.
    Stream,
    /// Room in a pipe, a socket or a bounded channel.
    Room,
    /// Several files at once, as in `epoll_wait`. What ended the wait tells what it was for.
    Poll,
    /// A disk or a page.
    Device,
    /// A runtime has stopped the program's threads.
    Pause,
    Stopped,
}

/// Cache lines that cores fight over, with what `c2c` says that costs.
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedLine {
    pub kind: Kind,
    pub name: String,
    pub cost_ns: u64,
    /// The lock or barrier that lies in it.
    pub resource: Option<ResourceId>,
    pub sites: Vec<(SiteId, u64)>,
    pub fix: String,
}
