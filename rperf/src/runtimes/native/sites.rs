//! Chooses the frame of a stack that a wait or a release is shown at: the first that is neither
//! the runtime's, nor a locking library's, nor a wrapper that only passes a lock on.

use super::words::{Words, path_of};
use crate::process::NamedFrame;
use crate::schema::Site;

/// The namespaces of libraries that are locking code, though they are not the language's own.
const LOCKING_LIBRARIES: [&str; 6] =
    ["parking_lot", "parking_lot_core", "lock_api", "absl", "ObjectMonitor", "PlatformEvent"];

/// The ways into and out of PostgreSQL's locks.
const POSTGRES_LOCKING: &str = "LWLockAcquire LWLockAcquireOrWait LWLockWaitForVar LWLockRelease \
    LockAcquire LockAcquireExtended XactLockTableWait LockTuple UnlockTuple LockRelease \
    LockReleaseAll ResourceOwnerRelease";

/// A library's closures and generic helpers carry no sign of it, so it reaches to its outermost
/// frame within this many.
const DEEPEST_LIBRARY: usize = 24;

/// The words that say which primitive a wrapper is for.
const PRIMITIVES: &str = "lock unlock trylock relock rdlock wrlock timedlock rwlock wlock rlock \
    wunlock runlock locker spinlock mutex mtx latch cond condvar condition cv sem sema semaphore \
    futex monitor critical flock lwlock pgsemaphore rwmutex baton acquire release wait await";

const NOUNS: &str = "mutex mtx cond rwlock prlock spinlock sem sema semaphore";

/// The words that a wrapper's name has beside those, and that tell nothing of the program.
const FILLERS: &str = "enter leave exit take give get put drop blocking state set timed \
    timedwait post signal broadcast notify wake wakeup all one try read write reader writer shared \
    exclusive unique scoped auto guard holder section var variable slow fast path slowpath impl \
    internal inner low inline func do raw base common native os sys posix pthread thread port \
    platform instrumented checked safe my uv g qemu apr pr x rw recursive spin and or for until \
    with timeout deadline up down init new";

/// The site of a stack, given leaf first.
pub fn site(stack: &[NamedFrame], comm: Option<String>) -> Site {
    let frames: Vec<_> = stack.iter().map(|named| named.frame.clone()).collect();
    Site::at(&frames, site_index(stack), comm)
}

/// The index of the frame that [`site`] chooses.
pub fn site_index(stack: &[NamedFrame]) -> usize {
    let is_library_entry = |frame: &NamedFrame| {
        let function = &frame.frame.function;
        is_one_of(function, POSTGRES_LOCKING)
            || (is_locking_library(frame) && !frame.is_runtime && says_primitive(function))
    };
    let start = stack.iter().take(DEEPEST_LIBRARY).rposition(is_library_entry).unwrap_or(0);
    let callers = || (start..stack.len()).filter(|at| !is_locking_library(&stack[*at]));
    let is_site = |at: &usize| !is_wrapper(&stack[*at].frame.function);
    callers().find(is_site).or_else(|| callers().next_back()).unwrap_or(0)
}

/// Whether a frame is the runtime's, or in a library of locks.
pub fn is_locking_library(named: &NamedFrame) -> bool {
    let (function, source) = (&named.frame.function, named.frame.source.as_deref());
    named.is_runtime
        || is_one_of(function, POSTGRES_LOCKING)
        || path_of(function).iter().any(|part| LOCKING_LIBRARIES.contains(&part.as_str()))
        || ["runtime.", "PyCOND_", "AbslInternal"].iter().any(|start| function.starts_with(start))
        || source.is_some_and(|source| source.starts_with("ceval_gil."))
}

fn is_one_of(word: &str, words: &str) -> bool {
    words.split_ascii_whitespace().any(|known| known == word)
}

fn says_primitive(function: &str) -> bool {
    let words = Words::of(function);
    words.iter().any(|word| is_one_of(word, PRIMITIVES)) || words.has(&["thread set state"])
}

/// Whether a type's name says that it is only a lock, a guard of one, or a pointer to one.
pub fn is_wrapper_type(name: &str) -> bool {
    let own = path_of(name).pop().unwrap_or_default();
    let words = Words::of(&own);
    words.iter().last().is_some_and(|word| is_one_of(word, PRIMITIVES))
        || words.has(&["arc inner"])
        || is_wrapper(&own)
}

/// Whether a function's name, with that of its class, speaks of locking and of nothing else.
/// `port::Mutex::Lock` does, and `Cache::Lock` and `lock_account` do not.
fn is_wrapper(function: &str) -> bool {
    let path = path_of(function);
    let name = path[path.len().saturating_sub(2)..].join("::");
    let is_generic = |word: &str| is_one_of(word, PRIMITIVES) || is_one_of(word, FILLERS);
    let says_nothing_else = |name: &str| Words::of(name).iter().all(is_generic);
    // A class that is called a mutex is one, whatever else its name says.
    let is_method_of_primitive = matches!(&path[..], [.., class, method]
        if Words::of(class).iter().last().is_some_and(|word| is_one_of(word, PRIMITIVES))
            && (says_nothing_else(method) || method.trim_start_matches('~') == class));
    // C has a prefix in place of a class: `psi_cond_timedwait`.
    let acts_on_primitive = |name: &str, skipped: usize| {
        matches!(&Vec::from_iter(Words::of(name).iter().skip(skipped))[..], [noun, verbs @ ..]
            if is_one_of(noun, NOUNS) && !verbs.is_empty() && verbs.iter().all(|verb| is_generic(verb)))
    };
    // A prefix with a digit, as in `H5TS_mutex_lock`, is several words.
    let is_prefixed = acts_on_primitive(&name, 1)
        || (path.len() == 1
            && name.split_once('_').is_some_and(|(_, rest)| acts_on_primitive(rest, 0)));
    is_method_of_primitive || is_prefixed || (says_primitive(&name) && says_nothing_else(&name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::native::frames::bare_frame;

    /// Runtime frames start with two underscores.
    fn site_of(stack: &str) -> String {
        let named = |function: &str| NamedFrame {
            is_runtime: function.starts_with("__"),
            ..bare_frame(function.into(), None)
        };
        site(&stack.split(' ').map(named).collect::<Vec<_>>(), None).function.unwrap()
    }

    #[test]
    fn a_wrapper_is_no_site() {
        for wrappers in [
            "rocksdb::port::Mutex::Lock rocksdb::MutexLock::MutexLock",
            "rocksdb::port::CondVar::Wait rocksdb::InstrumentedCondVar::WaitInternal",
            "folly::DistributedMutex<T>::lock __guard",
            "uv_mutex_lock psi_cond_timedwait H5TS_mutex_unlock",
            "PGSemaphoreLock LWLockAcquire",
            "parking_lot_core::park helper parking_lot::RawMutex::lock_slow",
        ] {
            assert_eq!(site_of(&format!("__wait {wrappers} Cache::Lookup main")), "Cache::Lookup");
        }
    }

    #[test]
    fn a_function_that_says_what_it_locks_is_a_site() {
        for function in ["Cache::Lock", "lock_account", "take", "app+0x40", "TxnLock::Commit"] {
            assert_eq!(site_of(&format!("__wait {function} main")), function);
        }
        assert_eq!(site_of("__wait my_lock __start"), "my_lock");
    }
}
