//! What the code of a waiter and of its waker tells of the wake-up.

use super::frames::symbol_frame;
use super::sites;
use super::words::Words;
use crate::process::{Code, NamedFrame, Processes};
pub use crate::trace::Handoff;

const AWAITS_WORK: &[&str] = &["task", "tasks", "work", "job", "jobs", "idle", "steal"];
const HANDS_OUT_WORK: &[&str] = &["submit", "enqueue", "schedule", "spawn", "dispatch"];
const DEEPEST_UNLOCK: usize = 12;

fn named(stack: &[Code], processes: &Processes) -> Vec<NamedFrame> {
    stack.iter().map(|code| symbol_frame(processes, *code)).collect()
}

/// As [`sites::site_index`], by the symbol tables alone.
pub fn site_index(stack: &[Code], processes: &Processes) -> usize {
    sites::site_index(&named(stack, processes))
}

/// Whether a waker is releasing a lock.
pub fn is_unlock(stack: &[Code], processes: &Processes) -> bool {
    let frames = named(stack, processes);
    let mut near = frames.iter().take(sites::site_index(&frames) + 1);
    near.any(|named| Words::of(&named.frame.function).has(&["unlock", "monitor exit"]))
}

pub fn between(waiter: &[Code], waker: &[Code], processes: &Processes) -> Handoff {
    let (waiting, waking) = (named(waiter, processes), named(waker, processes));
    let (wait_site, wake_site) = (sites::site_index(&waiting), sites::site_index(&waking));
    let says = |frames: &[NamedFrame], words| {
        frames.iter().any(|named| !named.is_runtime && Words::of(&named.frame.function).has(words))
    };
    if says(waiting.get(..=wait_site).unwrap_or_default(), &["barrier"]) {
        return Handoff::Barrier;
    }
    if waiter.get(wait_site).is_some_and(|site| waker.get(wake_site) == Some(site)) {
        return Handoff::Relay;
    }
    let wakers: Vec<_> = waker.iter().map(|code| function_of(*code, processes)).collect();
    let mut own = (0..waiter.len()).filter(|at| !waiting[*at].is_runtime);
    let fork = own.find_map(|at| {
        let function = function_of(waiter[at], processes);
        Some((at, wakers.iter().position(|other| *other == function)?))
    });
    // The innermost function that both are in.
    let Some((wait_fork, wake_fork)) = fork else { return Handoff::Unknown };
    // A pool's loop calls a task through a pointer, and the function that it waits in by name.
    let is_dispatched = |stack: &[Code], site: usize, fork: usize| {
        stack.iter().take(fork + 1).skip(site + 1).any(|call| processes.is_indirect_call(*call))
    };
    if wait_fork <= wait_site && wake_fork <= wake_site {
        Handoff::InOneFunction
    } else if says(&waiting[..wait_fork.min(wait_site + 1)], AWAITS_WORK)
        || says(&waking[..wake_fork.min(wake_site + 2)], HANDS_OUT_WORK)
        || is_dispatched(waker, wake_site, wake_fork)
            && !is_dispatched(waiter, wait_site, wait_fork)
    {
        Handoff::Work
    } else {
        Handoff::Unknown
    }
}

/// The start of the function that holds `code`, where that is known.
fn function_of(code: Code, processes: &Processes) -> Code {
    let start = || {
        let Code::File { binary, offset } = code else { return None };
        let binary = processes.binary(binary);
        let address = binary.elf()?.code_address(offset)?;
        Some(code.offset_by(binary.function_bounds(address)?.start.wrapping_sub(address) as i64))
    };
    start().unwrap_or(code)
}

/// Whether a stack, given by its functions, releases an rwlock that it held for reading.
pub fn is_read_unlock(functions: &[String]) -> bool {
    let phrases =
        ["read guard", "read unlock", "reader unlock", "unlock shared", "runlock", "up read"];
    functions.iter().take(DEEPEST_UNLOCK).any(|function| {
        // Rust has the guard among a destructor's generic arguments.
        function.contains("RwLockReadGuard") || Words::of(function).has(&phrases)
    })
}
