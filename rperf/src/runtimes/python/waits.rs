//! Tells Python's locks from its queues, events and joins, which all wait on the same primitive.

use super::library::is_threading;
use super::stacks::{GET, GIL, UNKNOWN};
use crate::process::NamedFrame;
use crate::runtimes::native::library::is_runtime_library;
use crate::runtimes::native::waits::{Class, IdleKind, LockType, Use};
use crate::runtimes::runtime::{Activity, FutexWait};

/// `native` is what the wait is to the C library.
pub fn classify(wait: &FutexWait, native: Use, interpreter_path: &str) -> Use {
    let of_class = |class| Use { class, ..Use::UNKNOWN };
    if is_on_gil(wait.frames) {
        return Use { name: Some("Python GIL"), ..of_class(Class::Lock(LockType::Gil)) };
    }
    if matches!(native.class, Class::Lock(_)) {
        return native;
    }
    let is_plumbing = |path: &str| path == interpreter_path || is_runtime_library(path);
    let mut frames = wait.frames.iter().map(|named| &named.frame);
    // Without its Python frames a lock must not pass for idle, which is not looked at again.
    let Some(caller) = frames.find(|frame| !frame.dso.as_deref().is_some_and(is_plumbing)) else {
        return Use::UNKNOWN;
    };
    let file = caller.dso.as_deref().unwrap_or_default();
    match caller.function.as_str() {
        UNKNOWN => Use::UNKNOWN,
        GET => of_class(Class::Idle(IdleKind::Pool)),
        // An extension module waits by itself, and processes share semaphores.
        _ if caller.source.is_none() || file.contains("multiprocessing/") => native,
        "Condition.wait" if is_threading(file) => of_class(Class::Idle(IdleKind::Condvar)),
        "Thread.join" | "Thread._wait_for_tstate_lock" | "_shutdown" if is_threading(file) => {
            of_class(Class::Idle(IdleKind::Join))
        }
        _ => of_class(Class::Lock(LockType::Mutex)),
    }
}

fn is_on_gil(frames: &[NamedFrame]) -> bool {
    frames.iter().any(|named| named.frame.function == GIL)
}

/// The collector is known only in an interpreter that has its symbols.
pub fn activity(frames: &[NamedFrame]) -> Activity {
    let is_in = |names: &[&str]| {
        frames.iter().any(|named| names.iter().any(|name| named.frame.function.starts_with(name)))
    };
    if is_in(&[GIL, "take_gil", "drop_gil"]) {
        Activity::Lock
    } else if is_in(&["gc_collect_", "_PyGC_Collect"]) {
        Activity::Collector
    } else {
        Activity::Program
    }
}
