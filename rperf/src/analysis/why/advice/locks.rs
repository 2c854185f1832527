//! Advice on locks and pools.

use super::{Advice, Case, function, say, when};
use crate::analysis::rollup::is_under;
use crate::reports::why::report::{Cause, Kind};
use crate::reports::why::sites::{by_function, library_call, own_function};
use crate::trace::KERNEL_LOCK;

pub fn runtime_lock(case: &Case, cause: &Cause) -> Option<Advice> {
    let function = function(cause).filter(|_| cause.kind == Kind::Lock);
    match (cause.primitive.as_deref()?, &*cause.name) {
        ("gil", _) => say(format!(
            "Run {} in several processes, or in native code that releases the GIL.",
            function?
        )),
        (_, "malloc arena") => say(format!(
            "Allocate less in {}, raise MALLOC_ARENA_MAX if that is set, or use an allocator that has a cache for each thread.",
            function?
        )),
        (KERNEL_LOCK, _) => say(""),
        _ if !case.row.members.is_empty() => say("Do less work under each of these locks."),
        _ => None,
    }
}

pub fn sleeping_holder(case: &Case, cause: &Cause) -> Option<Advice> {
    let holders = by_function(&cause.culprits);
    let holder = holders.first().filter(|_| cause.kind == Kind::Lock)?;
    let (awaited, function, name) = (holder.waits_for?, own_function(holder.site)?, &cause.name);
    when(!is_pool(cause))?;
    say(match awaited {
        "its client" => format!(
            "{name} is held from one request of a client to the next. Shorten that client's transaction."
        ),
        _ if !case.is_own(function) => return say(""),
        _ if case.share_at(|site| case.context.purposes.is_sync(site)) > 0.5 => {
            format!(
                "Let others take {name} while {function} syncs, and acknowledge each write only after its sync."
            )
        }
        _ => format!("In {function}, do not hold {name} while waiting for {awaited}."),
    })
}

/// A call that does not speak of waiting or locking takes the lock for its own ends.
pub fn lock_inside_library(case: &Case, cause: &Cause) -> Option<Advice> {
    let waiters = by_function(&cause.waiters);
    let site = waiters.first().filter(|_| cause.kind == Kind::Lock && !is_pool(cause))?.site;
    let (call, caller) = (library_call(site).filter(|it| !is_locking(it))?, own_function(site)?);
    when(case.is_own(caller))?;
    say(format!(
        "Call {call} less often in {caller}, or use a variant or setting of it that takes no shared lock."
    ))
}

pub fn is_locking(call: &str) -> bool {
    let words = crate::runtimes::native::words::Words::of(call);
    let locking = "lock locking monitor monitorenter rdlock wrlock timedlock trylock flock lockf wait timedwait await sem futex yield syscall fcntl fcntl64 acquire park mutex critical read recv";
    words.iter().any(|word| locking.split(' ').any(|it| it == word))
}

fn is_pool(cause: &Cause) -> bool {
    matches!(
        cause.primitive.as_deref(),
        Some("semaphore" | "connection pool" | "thread pool" | "channel")
    )
}

pub fn small_pool(_: &Case, cause: &Cause) -> Option<Advice> {
    when(cause.kind == Kind::Lock && is_pool(cause))?;
    say(match cause.primitive.as_deref()? {
        "thread pool" => {
            "Raise UV_THREADPOOL_SIZE, up to the number of cores for work that computes.".into()
        }
        "connection pool" => {
            let waiter = own_function(by_function(&cause.waiters).first()?.site)?;
            format!("Allow the pool that {waiter} waits for more connections.")
        }
        _ => format!("Let more through {} at once, or hold it for less time.", cause.name),
    })
}

pub fn long_critical_section(case: &Case, cause: &Cause) -> Option<Advice> {
    let (trace, name) = (case.context.trace, &cause.name);
    when(cause.kind == Kind::Lock)?;
    let takes_it = |function: &str| {
        let id = trace.functions.iter().position(|it| it == function);
        case.row.charges.iter().any(|it| {
            it.root.waiter.zip(id).is_some_and(|((_, site), id)| is_under(trace, site, id))
        })
    };
    match function(cause).filter(|it| case.is_own(it) && !takes_it(it)) {
        Some(function) => say(format!(
            "Run {function} outside {name}, or split the lock so that threads seldom need the same one."
        )),
        None => say(format!(
            "Hold {name} for less time, or split it so that threads seldom need the same one."
        )),
    }
}
