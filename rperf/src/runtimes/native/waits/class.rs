//! What a wait can be for.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Lock(LockType),
    /// Its primitive is no lock, though a program may have built one from it.
    Idle(IdleKind),
    Unclassified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LockType {
    Mutex,
    PiMutex,
    /// An rwlock whose readers and writers cannot be told apart.
    RwLock,
    /// An rwlock, for a reader.
    Read,
    /// An rwlock, for a writer.
    Write,
    Once,
    Gil,
    Monitor,
    /// Of `flock` or `fcntl`.
    File,
    /// One of PostgreSQL's, of any weight.
    Postgres,
    /// Its waiters spin, and never sleep.
    Spin,
    /// Built by the program from one of these primitives.
    Condvar,
    Semaphore,
    Channel,
    Futex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IdleKind {
    Condvar,
    Semaphore,
    Join,
    Barrier,
    Channel,
    Future,
    Parked,
    /// A worker of a known thread pool that has no work.
    Pool,
    /// Stopped by the runtime, mostly for its collector.
    Pause,
}

/// Where a lock keeps the id of the thread that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OwnerField {
    None,
    /// In the low 30 bits of the futex itself.
    InWord,
    GlibcMutex,
    GlibcRwlock,
    /// Where only the process's runtime can read it.
    Runtime,
}

/// How a thread uses the futex that it waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Use {
    pub class: Class,
    /// The name of a lock that belongs to the runtime.
    pub name: Option<&'static str>,
    pub owner: OwnerField,
    /// The futex is the thread's own, on which it sleeps whatever it waits for.
    pub is_parker: bool,
}

impl Use {
    pub const UNKNOWN: Self =
        Self { class: Class::Unclassified, name: None, owner: OwnerField::None, is_parker: false };

    pub const SPINLOCK: Self = Self { class: Class::Lock(LockType::Spin), ..Self::UNKNOWN };

    /// A wait for a Java lock that the probes did not read is known only by the thread's own futex.
    pub fn with_call(self, how: u32) -> Self {
        let is_unread =
            self.owner == OwnerField::Runtime && how & rperf_common::lock::kind::JAVA == 0;
        Self { is_parker: self.is_parker || is_unread, ..self }
    }

    pub fn is_lock(self) -> bool {
        matches!(self.class, Class::Lock(_))
    }

    /// Whether a wait at `address` is that of a writer for readers. glibc has a futex for that.
    pub fn awaits_readers(self, address: u64) -> bool {
        (self.class, self.owner) == (Class::Lock(LockType::Write), OwnerField::GlibcRwlock)
            && address.is_multiple_of(8)
    }

    /// The lock that this is if threads take turns with it. `None` if its use is certain.
    pub fn as_turn(self) -> Option<LockType> {
        match self.class {
            Class::Idle(IdleKind::Condvar) => Some(LockType::Condvar),
            _ if self.is_parker => None,
            Class::Idle(IdleKind::Semaphore) => Some(LockType::Semaphore),
            Class::Idle(IdleKind::Channel) => Some(LockType::Channel),
            Class::Idle(IdleKind::Parked) | Class::Unclassified => Some(LockType::Futex),
            _ => None,
        }
    }
}

impl Class {
    /// As reports spell it.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Lock(lock) => lock.name(),
            Self::Idle(idle) => idle.name(),
            Self::Unclassified => "unclassified",
        }
    }

    /// The same for an rwlock's readers and writers.
    pub fn family(self) -> &'static str {
        if self.is_rwlock() { LockType::RwLock.name() } else { self.type_name() }
    }

    pub fn is_rwlock(self) -> bool {
        matches!(self, Self::Lock(LockType::RwLock | LockType::Read | LockType::Write))
    }

    /// Whether one futex cannot be both. A thread's parker serves several kinds of idle wait.
    pub fn is_other_than(self, other: Self) -> bool {
        matches!((self, other), (Self::Lock(_), Self::Idle(_)) | (Self::Idle(_), Self::Lock(_)))
    }
}

impl LockType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::PiMutex => "pi-mutex",
            Self::RwLock => "rwlock",
            Self::Read => "rwlock:R",
            Self::Write => "rwlock:W",
            Self::Once => "once",
            Self::Gil => "gil",
            Self::Monitor => "monitor",
            Self::File => "file",
            Self::Postgres => "postgres",
            Self::Spin => "spinlock",
            Self::Condvar => "condvar",
            Self::Semaphore => "semaphore",
            Self::Channel => "channel",
            Self::Futex => "futex",
        }
    }
}

impl IdleKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Condvar => "condvar",
            Self::Semaphore => "semaphore",
            Self::Join => "join",
            Self::Barrier => "barrier",
            Self::Channel => "channel",
            Self::Future => "future",
            Self::Parked => "parked",
            Self::Pool => "pool",
            Self::Pause => "pause",
        }
    }
}
