//! Tells Python's locks from its queues, events and joins, which all wait on the same primitive.

use super::library::is_threading;
use super::stacks::{ATTACH, COLLECTING, GET, GIL, PAUSED, UNKNOWN};
use crate::process::NamedFrame;
use crate::runtimes::native::library::is_runtime_library;
use crate::runtimes::native::waits::{Class, IdleKind, LockType, Use};
use crate::runtimes::runtime::{Activity, FutexWait};

/// `native` is what the wait is to the C library.
pub fn classify(wait: &FutexWait, native: Use, interpreter_path: &str) -> Use {
    let of_class = |class| Use { class, ..Use::UNKNOWN };
    if is_in(wait.frames, &[GIL]) {
        return Use { name: Some("Python GIL"), ..of_class(Class::Lock(LockType::Gil)) };
    }
    // In a stack that was taken at the end of a pause, the probes could no longer see that.
    let is_parked = is_in(wait.frames, &[ATTACH]) && is_in(wait.frames, &["sem_"]);
    if is_parked || is_in(wait.frames, &[PAUSED, "stop_the_world"]) {
        return Use { name: Some("stopped world"), ..of_class(Class::Idle(IdleKind::Pause)) };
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

/// Whether one of the interpreter's functions on the stack starts with one of `names`.
fn is_in(frames: &[NamedFrame], names: &[&str]) -> bool {
    let mut own = frames.iter().filter(|named| named.is_runtime);
    own.any(|named| names.iter().any(|name| named.frame.function.starts_with(name)))
}

pub fn activity(frames: &[NamedFrame]) -> Activity {
    if is_in(frames, &[GIL, "take_gil", "drop_gil"]) {
        Activity::Lock
    } else if is_in(frames, &[PAUSED]) {
        Activity::Pause
    } else if is_in(frames, &[COLLECTING, "gc_collect", "_PyGC_Collect"]) {
        Activity::Collector
    } else {
        Activity::Program
    }
}
