//! Names a thread that was still waiting at the end.

use crate::reports::lock::name;
use crate::reports::lock::report::{Blocked, Kind, Scope, Thread};
use crate::runtimes::native::waits::{Class, Use, classify};
use crate::schema::Address;
use crate::sources::locks::BlockedThread;
use crate::symbols::Symbols;

/// `None` unless it waits for a lock.
pub fn name(thread: BlockedThread, lock: String, symbols: &mut Symbols) -> Option<Blocked> {
    let (frames, how) = (symbols.stack_frames(&thread.stack.stack), thread.identity.kind);
    // Debug info may show an inlined function that tells what the wait is.
    let with_debug_info =
        |known| if known == Use::UNKNOWN { classify(&frames, how, 0, None) } else { known };
    let used_as = thread.used_as.map(with_debug_info);
    let (scope, kind) = match used_as.map(|used_as| used_as.class) {
        None => (Scope::Kernel, Kind::of_kernel(how)),
        Some(class @ Class::Lock(_)) => (Scope::User, class.into()),
        Some(_) => return None,
    };
    Some(Blocked {
        lock,
        scope,
        kind,
        address: Address(thread.identity.address),
        pid: thread.pid,
        tid: thread.tid,
        site: name::site(&frames, thread.stack.comm()),
        waited_ns: thread.waited_ns,
        before_start: thread.before_start,
        owner: thread.owner.map(|(tid, comm)| Thread { tid, comm: Some(comm) }),
        is_parked: used_as.is_some_and(|used_as| used_as.is_parker),
    })
}
