//! What the functions of well-known libraries wait for. Each entry is a run of whole words.

use super::class::Class::{self, Idle, Lock};
use super::class::{IdleKind, LockType};

pub type Table = &'static [(&'static [&'static str], Class)];

/// In C libraries and standard libraries.
pub const RUNTIME: Table = &[
    (&["rdlock", "timedrdlock", "clockrdlock", "read contended"], Lock(LockType::Read)),
    (&["wrlock", "timedwrlock", "clockwrlock", "write contended"], Lock(LockType::Write)),
    (
        &["pthread mutex", "mtx", "lll lock wait", "lock contended", "lockfile", "vm wait"],
        Lock(LockType::Mutex),
    ),
    (&["pthread once", "call once force", "once call", "cxa guard acquire"], Lock(LockType::Once)),
    (&["pthread cond", "cnd", "condvar", "condition variable"], Idle(IdleKind::Condvar)),
    (
        &["sem wait", "sem timedwait", "sem clockwait", "atomic semaphore", "counting semaphore"],
        Idle(IdleKind::Semaphore),
    ),
    (&["join", "timedjoin", "clockjoin", "thread scoped"], Idle(IdleKind::Join)),
    // musl's list of threads stays locked until one that is exiting has gone.
    (&["pthread exit", "tl lock", "tl sync"], Idle(IdleKind::Join)),
    (&["barrier", "latch"], Idle(IdleKind::Barrier)),
    (&["mpmc", "mpsc"], Idle(IdleKind::Channel)),
    (&["atomic futex"], Idle(IdleKind::Future)),
    (&["parker", "park", "atomic wait", "platform wait"], Idle(IdleKind::Parked)),
];

/// Libraries in which each thread has a futex of its own.
pub const PARKERS: &[&str] = &[
    "parking lot",
    "platform event park",
    "parker park",
    "runtime futex",
    "runtime semasleep",
    "per thread sem wait",
];

/// What a parked thread waits for, by the innermost of these.
pub const PARKED_FOR: Table = &[
    (&["lock shared slow", "lock upgradable slow"], Lock(LockType::Read)),
    (&["lock exclusive slow", "wait for readers"], Lock(LockType::Write)),
    (&["lock slow", "runtime lock"], Lock(LockType::Mutex)),
    (&["object monitor enter", "object monitor reenter"], Lock(LockType::Monitor)),
    (&["condvar", "cond var", "object monitor wait"], Idle(IdleKind::Condvar)),
];

/// Abseil waits for a condition in the same code as for a free mutex, so its caller decides.
pub const ABSEIL_CONDITIONS: Table = &[
    (&["notification wait for notification"], Idle(IdleKind::Future)),
    (&["blocking counter wait"], Idle(IdleKind::Join)),
    (&["barrier block"], Idle(IdleKind::Barrier)),
    (
        &["mutex lock when", "mutex reader lock when", "mutex writer lock when", "mutex await"],
        Idle(IdleKind::Condvar),
    ),
];

/// Where thread pools sleep whose workers wake each other, as the users of a lock do.
pub const POOLS: &[&str] = &[
    "rayon core sleep",
    "multi thread park",
    "multi thread worker context park",
    "blocking pool inner run",
    "private worker run",
    "rml internal thread monitor",
    "event count park",
    "event count commit wait",
    "kmp suspend",
    "kmp fork barrier",
    "gomp thread start",
];

/// In a program with futex code of its own.
pub const OWN: Table = &[
    (&["cond", "condvar", "condition"], Idle(IdleKind::Condvar)),
    (&["sem", "semaphore"], Idle(IdleKind::Semaphore)),
    (&["barrier"], Idle(IdleKind::Barrier)),
    (&["park", "parker", "idle"], Idle(IdleKind::Parked)),
    (&["rdlock"], Lock(LockType::Read)),
    (&["wrlock"], Lock(LockType::Write)),
    (&["mutex", "lock", "rwlock"], Lock(LockType::Mutex)),
];

/// Calls through which a program takes a mutex of its own, and not one of the C library's.
pub const PUBLIC_MUTEX: &[&str] = &["pthread mutex", "pthread cond", "mtx", "lock contended"];

pub const ALLOCATOR: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "free",
    "cfree",
    "memalign",
    "aligned alloc",
    "arena",
    "tcache",
    "alloc slot",
    "operator new",
    "operator delete",
    "rdl alloc",
    "rdl dealloc",
    "alloc alloc",
];

pub const STDIO: &[&str] = &[
    "io file",
    "printf",
    "fprintf",
    "vprintf",
    "vfprintf",
    "puts",
    "fputs",
    "putc",
    "fputc",
    "putchar",
    "getc",
    "fgetc",
    "getchar",
    "fgets",
    "getline",
    "getdelim",
    "fwrite",
    "fread",
    "fflush",
    "lockfile",
    "flockfile",
];
