//! Tells what a futex wait is for, from the functions on the waiter's stack. Where a stripped
//! glibc has left none, the way in which it calls the kernel still tells.

use rperf_common::lock::{command, kind};

use crate::output::text::file_name;
use crate::symbols::NamedFrame;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// With its type.
    Lock(&'static str),
    Idle(&'static str),
    Unclassified,
}

impl Class {
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Lock(name) | Self::Idle(name) => name,
            Self::Unclassified => "unclassified",
        }
    }

    pub fn is_rwlock(self) -> bool {
        matches!(self, Self::Lock(kind) if kind.starts_with("rwlock"))
    }

    /// Whether one futex cannot be both. A thread's parker serves several kinds of idle wait.
    pub fn is_other_than(self, other: Self) -> bool {
        matches!((self, other), (Self::Lock(_), Self::Idle(_)) | (Self::Idle(_), Self::Lock(_)))
    }
}

/// Where a lock keeps the id of the thread that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OwnerField {
    None,
    /// In the low 30 bits of the futex itself.
    InWord,
    GlibcMutex,
    GlibcRwlock,
}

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
}

const MUTEX: Class = Class::Lock("mutex");
const READ: Class = Class::Lock("rwlock:R");
const WRITE: Class = Class::Lock("rwlock:W");
const GIL: Use = Use { class: Class::Lock("gil"), name: Some("Python GIL"), ..Use::UNKNOWN };

/// Parts of function names in C libraries and standard libraries, separated by `|`.
const RUNTIME: [(&str, Class); 11] = [
    ("rdlock|read_contended", READ),
    ("wrlock|write_contended", WRITE),
    (
        "pthread_mutex_|mtx_lock|mtx_timedlock|lll_lock_wait|lock_contended|__lockfile|__vm_wait",
        MUTEX,
    ),
    (
        "pthread_once|call_once_force|Once::call|Once>::call|__cxa_guard_acquire",
        Class::Lock("once"),
    ),
    ("pthread_cond_|cnd_|Condvar|condition_variable", Class::Idle("condvar")),
    ("sem_wait|sem_timedwait|sem_clockwait|__atomic_semaphore", Class::Idle("semaphore")),
    ("join|thread::scoped", Class::Idle("join")),
    ("barrier|Barrier|latch", Class::Idle("barrier")),
    ("mpmc|mpsc", Class::Idle("channel")),
    ("__atomic_futex|__atomic_wait|__platform_wait", Class::Idle("future")),
    ("Parker|::park", Class::Idle("parked")),
];

/// Runtimes in which each thread has a futex of its own, and what their stacks show it waits for.
const PARKERS: &str = "parking_lot|PlatformEvent::park|Parker::park|runtime.futex|runtime.semasleep|AbslInternalPerThreadSemWait";
const PARKED_FOR: [(&str, Class); 5] = [
    ("lock_shared_slow|lock_upgradable_slow", READ),
    ("lock_exclusive_slow|wait_for_readers", WRITE),
    ("lock_slow|runtime.lock|Mutex::LockSlow", MUTEX),
    ("ObjectMonitor::enter|ObjectMonitor::EnterI|ObjectMonitor::ReenterI", Class::Lock("monitor")),
    ("Condvar|ObjectMonitor::wait", Class::Idle("condvar")),
];

const ALLOCATOR: &str = "malloc|calloc|realloc|free|memalign|aligned_alloc|arena|tcache|alloc_slot|operator new|operator delete";
const STDIO: &str = "_IO_|printf|puts|putc|getc|gets|fwrite|fread|fflush|lockfile";
/// In the futex of a robust or priority-inheriting mutex, and of musl's.
const HAS_WAITERS: u32 = 1 << 31;

fn has(function: &str, parts: &str) -> bool {
    parts.split('|').any(|part| function.contains(part))
}

fn lookup(table: &[(&str, Class)], function: &str) -> Option<Class> {
    table.iter().find(|(parts, _)| has(function, parts)).map(|(_, class)| *class)
}

/// `how` is the wait's kind, `value` what it expected in the futex, and `variable` the global
/// that holds the futex, if one does.
pub fn classify(stack: &[NamedFrame], how: u32, value: u32, variable: Option<&str>) -> Use {
    let runtime: Vec<&str> = stack
        .iter()
        .take_while(|frame| frame.is_runtime)
        .map(|frame| frame.frame.function.as_str())
        .collect();
    let callers = stack[runtime.len()..].iter().map(|frame| frame.frame.function.as_str());
    let command = how >> kind::COMMAND_SHIFT;
    let is_glibc = is_glibc(stack);
    let class = match by_runtime(&runtime) {
        _ if matches!(command, command::LOCK_PI | command::LOCK_PI2) => Class::Lock("pi-mutex"),
        // A condition variable takes its mutex again with a plain wait; its own waits are not.
        Some(Class::Idle("condvar"))
            if is_glibc && command == command::WAIT && matches!(value, 2 | HAS_WAITERS..) =>
        {
            MUTEX
        }
        Some(class) => class,
        None if is_glibc => by_glibc_call(command, how, value),
        None => Class::Unclassified,
    };
    // CPython waits for its lock on a condition variable, which is in this global.
    let is_interpreter = variable == Some("_PyRuntime")
        || callers.clone().take(3).any(|caller| has(caller, "take_gil|drop_gil"));
    if is_interpreter && class == Class::Idle("condvar") {
        return GIL;
    }
    if !matches!(class, Class::Lock(_))
        && callers.clone().take(4).any(|caller| has(caller, PARKERS))
    {
        let class = callers.take(16).find_map(|caller| lookup(&PARKED_FOR, caller));
        return Use {
            class: class.unwrap_or(Class::Idle("parked")),
            is_parker: true,
            ..Use::UNKNOWN
        };
    }
    let class = match class {
        Class::Unclassified => callers.take(3).find_map(by_own_name).unwrap_or(class),
        known => known,
    };
    let is_internal = class == MUTEX
        && !runtime
            .iter()
            .any(|function| has(function, "pthread_mutex_|pthread_cond_|lock_contended"));
    let is_for = |parts| is_internal && runtime.iter().any(|function| has(function, parts));
    // Printing may allocate, so the innermost of the two decides.
    let name = if is_for(ALLOCATOR) {
        Some("malloc arena")
    } else {
        is_for(STDIO).then_some("stdio stream")
    };
    let owner = match class {
        Class::Lock("pi-mutex") => OwnerField::InWord,
        // musl's own locks count their waiters where its others keep an id.
        MUTEX if runtime.contains(&"__lock") || name == Some("malloc arena") => OwnerField::None,
        MUTEX if value & HAS_WAITERS != 0 => OwnerField::InWord,
        MUTEX if is_glibc && name.is_none() => OwnerField::GlibcMutex,
        READ | WRITE if is_glibc => OwnerField::GlibcRwlock,
        _ => OwnerField::None,
    };
    Use { class, name, owner, is_parker: false }
}

/// The innermost known function decides between lock and idle. An idle wait is called after the
/// outermost one: a channel, not the parker that it uses.
fn by_runtime(functions: &[&str]) -> Option<Class> {
    let known = |function: &&str| lookup(&RUNTIME, function);
    let mut classes = functions.iter().filter_map(known);
    match classes.next() {
        Some(Class::Idle(inner)) => Some(
            classes.rfind(|class| matches!(class, Class::Idle(_))).unwrap_or(Class::Idle(inner)),
        ),
        Some(lock) => Some(lock),
        None => functions.contains(&"__lock").then_some(MUTEX),
    }
}

/// Whether glibc itself made the call, and not a program through its `syscall` function.
fn is_glibc(stack: &[NamedFrame]) -> bool {
    let Some(leaf) = stack.first().map(|leaf| &leaf.frame) else { return false };
    let library = file_name(leaf.dso.as_deref().unwrap_or_default());
    let is_shared =
        ["libc.so.6", "libc-2.", "libpthread"].iter().any(|name| library.starts_with(name));
    let is_static = has(&leaf.function, "lll_lock_wait|__futex_abstimed_wait|__futex_lock_pi");
    is_static || (is_shared && leaf.function != "syscall")
}

/// The functions that wait here are reached by tail calls, and have no exported name.
fn by_glibc_call(command: u32, how: u32, value: u32) -> Class {
    match (command, value) {
        (_, 2 | HAS_WAITERS..) => MUTEX,
        (command::WAIT_BITSET, 0) => Class::Idle("semaphore"),
        // Joining waits for the kernel to clear a thread id, which is a shared operation.
        (command::WAIT_BITSET, 3..) if how & kind::SHARED != 0 => Class::Idle("join"),
        _ => Class::Unclassified,
    }
}

/// For a program with futex code of its own, by the words in a function's name.
fn by_own_name(function: &str) -> Option<Class> {
    let mut words = String::new();
    for (previous, c) in " ".chars().chain(function.chars()).zip(function.chars()) {
        words.extend((c.is_uppercase() && previous.is_lowercase()).then_some(' '));
        words.push(if c.is_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
    }
    let says =
        |wanted: &str| words.split(' ').any(|word| wanted.split('|').any(|wanted| wanted == word));
    let meanings = [
        ("cond|condvar|condition", Class::Idle("condvar")),
        ("sem|semaphore", Class::Idle("semaphore")),
        ("barrier", Class::Idle("barrier")),
        ("park|parker|idle", Class::Idle("parked")),
        ("rdlock", READ),
        ("wrlock", WRITE),
        ("mutex|lock|rwlock", MUTEX),
    ];
    // `file+offset` is no function's name.
    meanings
        .iter()
        .find(|(words, _)| !function.contains("+0x") && says(words))
        .map(|(_, class)| *class)
}

#[cfg(test)]
mod tests {
    use rperf_common::lock::futex_kind;

    use super::*;
    use crate::report::Frame;

    const WAIT: u32 = 128;
    const WAIT_BITSET: u32 = 128 | 9;

    /// Runtime frames, in `dso`, come before the bar.
    fn use_of(dso: &str, stack: &str, operation: u32, value: u32) -> Use {
        let (runtime, application) = stack.split_once('|').unwrap();
        let frames = |names: &str, is_runtime| {
            let frame =
                |name: &str| Frame { function: name.into(), source: None, dso: Some(dso.into()) };
            names
                .split_whitespace()
                .map(|name| NamedFrame { frame: frame(name), is_runtime })
                .collect::<Vec<_>>()
        };
        classify(
            &[frames(runtime, true), frames(application, false)].concat(),
            futex_kind(operation, value),
            value,
            None,
        )
    }

    #[test]
    fn a_stripped_glibc_is_understood() {
        let class =
            |stack, operation, value| use_of("/lib/libc.so.6", stack, operation, value).class;
        assert_eq!(class("libc.so.6+0x1 pthread_mutex_lock | add", WAIT, 2), MUTEX);
        assert_eq!(
            class("libc.so.6+0x1 pthread_cond_wait | pool", WAIT_BITSET, 0),
            Class::Idle("condvar")
        );
        assert_eq!(class("libc.so.6+0x1 libc.so.6+0x2 pthread_cond_wait | pool", WAIT, 2), MUTEX);
        assert_eq!(
            class("libc.so.6+0x1 libc.so.6+0x2 | take_lock", WAIT_BITSET, 0),
            Class::Idle("semaphore")
        );
        assert_eq!(class("libc.so.6+0x1 pthread_cond_wait | pool", 0, HAS_WAITERS | 4121), MUTEX);
        assert_eq!(class("libc.so.6+0x1 libc.so.6+0x2 | main", 9, 4121), Class::Idle("join"));
        assert_eq!(class("syscall | server+0x40", WAIT, 2), Class::Unclassified);
        assert_eq!(class("syscall | block_until_clock_ticks", WAIT, 2), Class::Unclassified);
        assert_eq!(class("syscall | srw_mutex_impl::wait", WAIT, 7), MUTEX);
        let arena =
            use_of("/lib/libc.so.6", "__lll_lock_wait_private libc.so.6+0x3 free | drop", WAIT, 2);
        assert_eq!((arena.name, arena.owner), (Some("malloc arena"), OwnerField::None));
    }

    #[test]
    fn a_parked_thread_waits_for_a_lock_only_if_its_stack_shows_one() {
        let parked = |stack| use_of("/bin/app", stack, WAIT, 1);
        let lock = parked(
            "syscall | parking_lot_core::park parking_lot::raw_mutex::RawMutex::lock_slow add",
        );
        assert_eq!((lock.class, lock.is_parker), (MUTEX, true));
        assert_eq!(
            parked("| runtime.futex runtime.notesleep runtime.stopm").class,
            Class::Idle("parked")
        );
        assert_eq!(
            parked("pthread_cond_wait | os::PlatformEvent::park ObjectMonitor::EnterI").class,
            Class::Lock("monitor")
        );
        assert_eq!(
            parked("syscall std::Parker::park std::sync::mpmc::recv | worker").class,
            Class::Idle("channel")
        );
    }
}
