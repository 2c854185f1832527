//! One sentence on what to do about a cause, chosen by its evidence.

use crate::reports::why::report::{Cause, Kind, Loss, PAUSES, SLOWER_CPU, STOPPED};
use crate::reports::why::sites::{Function, by_function, library_call, own_function};

pub fn fix(cause: &Cause) -> String {
    let (culprits, waiters) = (by_function(&cause.culprits), by_function(&cause.waiters));
    let name = &cause.name;
    let culprit = culprits.first().and_then(|first| own_function(first.site));
    let mostly = |loss| cause.parts_ns.get(&loss).is_some_and(|ns| *ns > cause.core_ns / 2);
    match cause.kind {
        Kind::Lock => lock(cause, culprits.first(), waiters.first()),
        Kind::Serial if name == PAUSES => "Allocate less, or give the collector more memory, so that it stops the program less.".into(),
        Kind::Serial => format!("Split {name} among the threads, or overlap it with the parallel work."),
        Kind::Imbalance => format!("Hand out the work of {name} in smaller pieces, each to the first thread that is free."),
        Kind::Producer => format!("Move work from {name} to the threads that wait for it, or run it on more threads."),
        Kind::Io => match culprit {
            Some(function) => format!("Make {function} wait for {name} less often, or let other work go on meanwhile."),
            None => "Batch the requests, or let other work go on while they are served.".into(),
        },
        Kind::Sleep => format!("In {name}, wait for the event itself and not for a fixed time."),
        Kind::Kernel => {
            let call = culprits.first().and_then(|first| library_call(first.site));
            let call = call.map_or("unmapping or protecting it".into(), |call| format!("calling {call}"));
            format!("Reuse memory in {} instead of {call}, which interrupts every other core.", culprit.unwrap_or("the program"))
        }
        Kind::Spin => format!("Sleep until {name} changes instead of polling it."),
        Kind::Scheduling if mostly(Loss::InKernel) => "Hand work between threads in larger batches, so that they switch less often.".into(),
        Kind::Scheduling => "Threads were ready while cores were idle: check their CPU affinity, or give each thread a core.".into(),
        Kind::Quota => "Raise the cgroup's CPU limit, or run no more busy threads than it pays for.".into(),
        Kind::OtherProcesses if name == SLOWER_CPU => "Use cores of one kind whose sibling threads are free, or give slower cores less of the work.".into(),
        Kind::OtherProcesses => "Give the target CPUs of its own, or move the other processes.".into(),
        Kind::Steal => "Use a virtual machine with dedicated cores.".into(),
        Kind::TooFewThreads => "Run more threads; `rperf scale` measures what that gains.".into(),
        Kind::NoDemand => "There is nothing to fix; measure again under more load.".into(),
        Kind::Unexplained if name == STOPPED => "Continue or thaw the target, and measure again.".into(),
        Kind::Unexplained => "Measure for longer, and read the warnings for what was not seen.".into(),
        _ => cause.fix.clone(),
    }
}

fn lock(cause: &Cause, holder: Option<&Function>, waiter: Option<&Function>) -> String {
    let name = &cause.name;
    let taken_in =
        waiter.and_then(|waiter| library_call(waiter.site).zip(own_function(waiter.site)));
    // A call that does not speak of waiting or locking takes the lock for its own ends.
    let is_locking = |call: &str| {
        let call = call.to_lowercase();
        [
            "lock", "wait", "sem", "futex", "yield", "syscall", "fcntl", "acquire", "park",
            "mutex", "critical", "read",
        ]
        .iter()
        .any(|word| call.contains(word))
    };
    let Some((holder, function)) = holder.and_then(|it| Some((it, own_function(it.site)?))) else {
        return format!(
            "Hold {name} for less time, or split it so that threads seldom need the same one."
        );
    };
    match (cause.primitive.as_deref(), taken_in, holder.waits_for) {
        (Some("gil"), ..) => {
            format!("Run {function} in several processes, or in native code that releases the GIL.")
        }
        _ if name == "malloc arena" => format!(
            "Allocate less in {function}, or use an allocator that has a cache for each thread."
        ),
        (_, _, Some(awaited)) => {
            format!("In {function}, release {name} before waiting for {awaited}.")
        }
        (_, Some((call, caller)), _) if !is_locking(call) => {
            format!(
                "Call {call} less often in {caller}, or use a variant or setting of it that takes no shared lock."
            )
        }
        (Some("semaphore" | "condvar"), ..) => format!(
            "Let more threads through {name} at once, or run less of {function} while holding it."
        ),
        _ => format!(
            "Run {function} outside {name}, or split the lock so that threads seldom need the same one."
        ),
    }
}
