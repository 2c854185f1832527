//! What tokio's functions on a stack mean.

use crate::process::NamedFrame;
use crate::runtimes::native::waits::LockType;
use crate::runtimes::runtime::Activity;
use crate::runtimes::tasks::{Errand, WaitKind};
use crate::trace::Primitive::{self, Join, Poll, Request, Room, Signal, Timer};

/// What the reader can tell without names.
pub const FUTURE: WaitKind = WaitKind::new(Signal, "future");
pub const SEMAPHORE: WaitKind = WaitKind {
    lock_type: Some(LockType::Semaphore),
    ..WaitKind::new(Primitive::Semaphore, "semaphore")
};

/// The first entry with a part of the name of one of the wait's library functions decides. With
/// line tables alone, an `async fn` goes by its file.
const ON_A_SEMAPHORE: [(&str, WaitKind); 5] = [
    ("sync::mutex::Mutex mutex.rs}", WaitKind::lock(LockType::Mutex, "mutex")),
    ("RwLock<T>::read RwLock::read", WaitKind::lock(LockType::Read, "rwlock:R")),
    ("RwLock<T>::write RwLock::write", WaitKind::lock(LockType::Write, "rwlock:W")),
    ("sync::rwlock:: rwlock.rs}", WaitKind::lock(LockType::RwLock, "rwlock")),
    ("sync::mpsc:: bounded.rs}", WaitKind::new(Room, "channel")),
];
const OTHERS: [(&str, WaitKind); 9] = [
    ("task::yield_now", WaitKind::READY),
    ("time::sleep:: runtime::time::", WaitKind::new(Timer, "timer")),
    ("JoinHandle JoinSet try_read_output", WaitKind::new(Join, "join handle")),
    ("Listener::accept Listener::poll_accept", WaitKind::new(Request, "socket")),
    ("poll_write", WaitKind::new(Room, "socket")),
    ("runtime::io::", WaitKind::new(Poll, "socket")),
    (
        "sync::mpsc:: sync::oneshot:: sync::broadcast:: sync::watch::",
        WaitKind::new(Signal, "channel"),
    ),
    ("sync::notify::", WaitKind::new(Signal, "notification")),
    ("FuturesUnordered", WaitKind::new(Signal, "set of futures")),
];

pub fn interpret(frames: &mut [NamedFrame], read: WaitKind) -> WaitKind {
    for named in frames.iter_mut() {
        named.is_runtime |= is_tokios(&named.frame.function);
    }
    let library = &frames[..frames.iter().take_while(|it| it.is_runtime || it.is_library).count()];
    let has_any = |parts: &str| {
        let has = |part| library.iter().any(|named| named.frame.function.contains(part));
        parts.split(' ').any(has)
    };
    let is_semaphore = read == SEMAPHORE || has_any("sync::batch_semaphore::");
    let (kinds, other) =
        if is_semaphore { (&ON_A_SEMAPHORE[..], SEMAPHORE) } else { (&OTHERS[..], read) };
    let kind = kinds.iter().find(|(parts, _)| has_any(parts)).map_or(other, |(_, kind)| *kind);
    // A framework's own task, such as an idle connection's, waits to be told of work.
    let is_idle = kind.primitive == Signal && library.len() == frames.len();
    if is_idle { WaitKind::new(Primitive::Pool, "pool") } else { kind }
}

fn is_tokios(function: &str) -> bool {
    function.trim_start_matches('<').starts_with("tokio::")
}

/// The threads of `spawn_blocking` poll tasks too, but under no scheduler.
pub fn errand(functions: &[String]) -> Option<Errand> {
    let is_poll =
        |it: &String| it.contains("runtime::task::raw::poll") || it.contains("harness::Harness");
    let outer = &functions[functions.iter().position(is_poll)?..];
    let is_scheduler =
        |it: &String| it.contains("runtime::scheduler::") || it.contains("task::local::");
    // `block_in_place` hands the scheduler to another thread.
    let has_left = functions.iter().any(|function| function.contains("block_in_place"));
    (outer.iter().any(is_scheduler) && !has_left).then_some(Errand::Polling)
}

pub fn activity(frames: &[NamedFrame]) -> Activity {
    let inner = frames.iter().take_while(|named| named.is_runtime || named.is_library);
    let mut own = inner.map(|named| &named.frame.function).filter(|it| is_tokios(it));
    let is_idle = |function: &&String| {
        // `block_on` is in the module `park` too, and may have all of its future inlined.
        let is_park = function.rsplit("::").next().is_some_and(|name| name.starts_with("park"));
        let is_parking = function.contains("tokio::runtime::") && is_park;
        is_parking
            || function.ends_with("pool::Inner::run")
            || (function.contains("runtime::blocking::") && function.ends_with("::run_worker"))
    };
    // A task that blocks on a future parks its thread too, and that is no lack of work.
    let is_in_task = || {
        let functions = Vec::from_iter(frames.iter().map(|named| named.frame.function.clone()));
        errand(&functions).is_some()
    };
    match own.next().filter(is_idle).or_else(|| own.find(|it| it.contains("Driver::park"))) {
        Some(_) if !is_in_task() => Activity::Scheduler,
        _ => Activity::Program,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::native::frames::bare_frame;

    #[test]
    fn a_future_that_is_inlined_into_block_on_is_the_programs_work() {
        let of = |function: &str| {
            activity(&[NamedFrame { is_library: true, ..bare_frame(function.into(), None) }])
        };
        assert_eq!(of("tokio::runtime::park::CachedParkThread::block_on"), Activity::Program);
        assert_eq!(of("tokio::runtime::park::CachedParkThread::park"), Activity::Scheduler);
    }
}
