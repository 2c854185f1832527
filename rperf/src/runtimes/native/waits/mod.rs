//! Tells what a futex wait is for, from the functions on the waiter's stack. Where a stripped
//! glibc has left none, the way in which it calls the kernel still tells.

mod class;
mod names;
#[cfg(test)]
mod tests;

use rperf_common::lock::{HAS_WAITERS, command, kind};

pub use self::class::{Class, IdleKind, LockType, OwnerField, Use};
use super::library::is_glibc_file;
use super::sites::is_locking_library;
use super::words::Words;
use crate::process::NamedFrame;

const MUTEX: Class = Class::Lock(LockType::Mutex);
const CONDVAR: Class = Class::Idle(IdleKind::Condvar);
const GIL: Use =
    Use { class: Class::Lock(LockType::Gil), name: Some("Python GIL"), ..Use::UNKNOWN };
const MALLOC_ARENA: &str = "malloc arena";
/// No library's way from its interface to its futex is longer.
const DEEPEST_LIBRARY: usize = 16;

/// `how` is the wait's kind, `value` what it expected in the futex, and `variable` the global
/// that holds the futex, if one does.
pub fn classify(stack: &[NamedFrame], how: u32, value: u32, variable: Option<&str>) -> Use {
    let (runtime_frames, caller_frames) =
        stack.split_at(stack.iter().take_while(|frame| frame.is_runtime).count());
    let words = |frame: &NamedFrame| Words::of(&frame.frame.function);
    let runtime: Vec<_> = runtime_frames.iter().map(words).collect();
    let callers: Vec<_> = caller_frames.iter().take(DEEPEST_LIBRARY).map(words).collect();
    let is_near = |depth, phrases| callers.iter().take(depth).any(|caller| caller.has(phrases));
    let is_glibc = is_glibc(stack);
    // musl's own locks count their waiters where its others keep an id.
    let is_musls_own = runtime_frames.iter().any(|frame| frame.frame.function == "__lock");

    if how & kind::REQUEUED != 0 {
        return Use { class: MUTEX, ..Use::UNKNOWN };
    }
    let class = if is_musls_own { MUTEX } else { by_primitive(&runtime, is_glibc, how, value) };
    // CPython waits for its lock on a condition variable, which is in this global.
    if class == CONDVAR && (variable == Some("_PyRuntime") || is_near(3, &["take gil", "drop gil"]))
    {
        return GIL;
    }
    if !matches!(class, Class::Lock(_)) {
        let is_parker = is_near(4, names::PARKERS);
        let parked = is_parker.then(|| parked_for(&callers));
        let library = caller_frames.iter().take_while(|frame| is_locking_library(frame)).count();
        let is_pool = !matches!(parked, Some(Class::Lock(_))) && is_near(library + 1, names::POOLS);
        if let Some(class) = is_pool.then_some(Class::Idle(IdleKind::Pool)).or(parked) {
            return Use { class, is_parker, ..Use::UNKNOWN };
        }
    }
    let by_own_name = || callers.iter().take(3).find_map(|caller| caller.look_up(names::OWN));
    let class = if class == Class::Unclassified { by_own_name().unwrap_or(class) } else { class };
    let name = internal_name(&runtime).filter(|_| class == MUTEX);
    let owner = match class {
        Class::Lock(LockType::PiMutex) => OwnerField::InWord,
        MUTEX if is_musls_own || name == Some(MALLOC_ARENA) => OwnerField::None,
        MUTEX if value & HAS_WAITERS != 0 => OwnerField::InWord,
        MUTEX if is_glibc && name.is_none() => OwnerField::GlibcMutex,
        _ if is_glibc && class.is_rwlock() => OwnerField::GlibcRwlock,
        _ => OwnerField::None,
    };
    Use { class, name, owner, is_parker: false }
}

/// By the frames of the C library and the standard library.
fn by_primitive(runtime: &[Words], is_glibc: bool, how: u32, value: u32) -> Class {
    let command = how >> kind::COMMAND_SHIFT;
    let is_plain_lock = command == command::WAIT && matches!(value, 2 | HAS_WAITERS..);
    match by_names(runtime) {
        _ if matches!(command, command::LOCK_PI | command::LOCK_PI2) => {
            Class::Lock(LockType::PiMutex)
        }
        // A condition variable takes its mutex again with a plain wait; its own waits are not.
        Some(CONDVAR) if is_glibc && is_plain_lock => MUTEX,
        Some(class) => class,
        None if is_glibc => by_glibc_call(how, value),
        // A stripped musl has no name for the function that all of its own locks wait in.
        None if value & HAS_WAITERS != 0 && internal_name(runtime).is_some() => MUTEX,
        None => Class::Unclassified,
    }
}

/// The innermost known function decides between lock and idle. An idle wait is called after the
/// outermost one: a channel, not the parker that it uses.
fn by_names(runtime: &[Words]) -> Option<Class> {
    let mut classes = runtime.iter().filter_map(|function| function.look_up(names::RUNTIME));
    match classes.next()? {
        inner @ Class::Idle(_) => {
            classes.rfind(|class| matches!(class, Class::Idle(_))).or(Some(inner))
        }
        lock => Some(lock),
    }
}

fn parked_for(callers: &[Words]) -> Class {
    let first_in = |table| callers.iter().find_map(|caller| caller.look_up(table));
    let abseil = callers.iter().filter(|caller| caller.has(&["absl"]));
    let mut conditions = abseil.filter_map(|caller| caller.look_up(names::ABSEIL_CONDITIONS));
    conditions
        .next_back()
        .or_else(|| first_in(names::PARKED_FOR))
        .unwrap_or(Class::Idle(IdleKind::Parked))
}

/// The name of a lock that the C library takes for itself.
fn internal_name(runtime: &[Words]) -> Option<&'static str> {
    let is_in = |phrases| runtime.iter().any(|function| function.has(phrases));
    // Printing may allocate, so the allocator comes first.
    let names = [(names::ALLOCATOR, MALLOC_ARENA), (names::STDIO, "stdio stream")];
    let (_, name) = names.into_iter().find(|(phrases, _)| is_in(phrases))?;
    (!is_in(names::PUBLIC_MUTEX)).then_some(name)
}

/// Whether glibc itself made the call, and not a program through its `syscall` function.
fn is_glibc(stack: &[NamedFrame]) -> bool {
    let Some(leaf) = stack.first().map(|leaf| &leaf.frame) else { return false };
    let is_static =
        Words::of(&leaf.function).has(&["lll lock wait", "futex abstimed wait", "futex lock pi"]);
    is_static || (leaf.dso.as_deref().is_some_and(is_glibc_file) && leaf.function != "syscall")
}

/// For a stack on which glibc has left no name.
fn by_glibc_call(how: u32, value: u32) -> Class {
    match (how >> kind::COMMAND_SHIFT, value) {
        (_, HAS_WAITERS..) => MUTEX,
        (command::WAIT_BITSET, 0) => Class::Idle(IdleKind::Semaphore),
        // Joining waits for the kernel to clear a word, which is a shared operation.
        (command::WAIT_BITSET, _) if how & kind::SHARED != 0 => Class::Idle(IdleKind::Join),
        (_, 2) => MUTEX,
        _ => Class::Unclassified,
    }
}
