//! What the functions of Go's runtime on a stack mean.

use crate::process::NamedFrame;
use crate::runtimes::native::waits::{Class, IdleKind, LockType, Use};
use crate::runtimes::runtime::Activity;

/// The first entry with a function on the stack decides. Each is in package `runtime`.
const ACTIVITIES: [(&str, Activity); 4] = [
    // Not `gcstopm`: a thread that stops there sleeps on after the pause, until there is work for it.
    ("stopTheWorldWithSema", Activity::Pause),
    (
        "gcBgMarkWorker gcDrain gcDrainN gcAssistAlloc gcAssistAlloc1 gcStart gcMarkDone \
         gcMarkTermination markroot wbBufFlush wbBufFlush1 bgsweep sweepone bgscavenge \
         deductSweepCredit scanobject scanSpan",
        Activity::Collector,
    ),
    ("semacquire1 semrelease1", Activity::Lock),
    (
        "schedule park_m mcall goschedImpl ready wakep startm stopm sysmon templateThread netpoll",
        Activity::Scheduler,
    ),
];

/// A semaphore's part in a lock of package `sync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SemaphoreUse {
    pub lock_type: LockType,
    /// Of the semaphore, in the lock.
    pub offset: u64,
}

/// From Go 1.24 the mutex is in `internal/sync`.
pub(super) fn has(frames: &[NamedFrame], function: &str) -> bool {
    frames.iter().any(|named| named.frame.function.trim_start_matches("internal/") == function)
}

pub(super) fn has_of_runtime(frames: &[NamedFrame], functions: &str) -> bool {
    let names = frames.iter().filter_map(|named| named.frame.function.strip_prefix("runtime."));
    // What runs on the system's stack starts with a closure, such as `gcAssistAlloc.func2`.
    let mut names = names.map(|name| name.split_once(".func").map_or(name, |(outer, _)| outer));
    names.any(|name| functions.split_ascii_whitespace().any(|it| it == name))
}

/// What a goroutine with this stack sleeps for. `None` for a wait group, or a file's descriptor.
pub fn of_goroutine(frames: &[NamedFrame]) -> Option<SemaphoreUse> {
    let library = &frames[..frames.iter().take_while(|named| named.is_runtime).count()];
    let is_mutex = has(library, "sync.(*Mutex).lockSlow");
    let (lock_type, offset) = match is_mutex {
        _ if has(library, "sync.(*RWMutex).RLock") => (LockType::Read, 12),
        _ if has(library, "sync.(*RWMutex).Lock") => {
            (LockType::Write, if is_mutex { 4 } else { 8 })
        }
        true if has(library, "sync.(*Once).doSlow") => (LockType::Once, 4),
        true => (LockType::Mutex, 4),
        false => return None,
    };
    Some(SemaphoreUse { lock_type, offset })
}

/// What a thread sleeps on a futex for. `None` if C code made the call.
pub fn of_thread(frames: &[NamedFrame]) -> Option<Use> {
    has_of_runtime(frames.get(..1)?, "futex").then_some(())?;
    Some(match frames.len() {
        // Only the system call's own function is known.
        1 => Use::UNKNOWN,
        _ if has_of_runtime(frames, "lock2") => {
            Use { class: Class::Lock(LockType::Mutex), name: Some("Go runtime"), ..Use::UNKNOWN }
        }
        _ => Use { class: Class::Idle(IdleKind::Pool), ..Use::UNKNOWN },
    })
}

pub fn activity(frames: &[NamedFrame]) -> Activity {
    let is_locking =
        || ["sync.(*Mutex).lockSlow", "sync.(*Mutex).unlockSlow"].iter().any(|it| has(frames, it));
    match ACTIVITIES.iter().find(|(functions, _)| has_of_runtime(frames, functions)) {
        Some((_, activity)) => *activity,
        None if is_locking() => Activity::Lock,
        None => Activity::Program,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::native::frames::bare_frame;

    #[test]
    fn a_thread_that_a_pause_put_to_sleep_is_idle() {
        let of = |functions: [&str; 2]| {
            activity(&functions.map(|it| NamedFrame {
                is_runtime: true,
                ..bare_frame(format!("runtime.{it}"), None)
            }))
        };
        assert_eq!(of(["stopm", "gcstopm"]), Activity::Scheduler);
        assert_eq!(of(["stopTheWorldWithSema", "gcStart"]), Activity::Pause);
    }
}
