//! Names for an application's own locks.

use crate::report::Site;
pub use crate::runtimes::native::sites::site;
use crate::symbols::Variable;

/// The types at which the way into a variable stops, since what is inside them is the library's.
const LOCK_TYPES: &str = "pthread_mutex_t pthread_rwlock_t pthread_cond_t pthread_barrier_t pthread_once_t sem_t mtx_t \
    cnd_t mutex recursive_mutex timed_mutex recursive_timed_mutex shared_mutex shared_timed_mutex condition_variable \
    once_flag Mutex RwLock ReentrantLock Condvar Barrier Once OnceLock";
/// A symbol without a type that is no larger than this is taken to be the lock itself.
const LARGEST_LOCK: u64 = 64;

pub fn lock_name(variable: Option<&Variable>, kind: &str, taker: Option<&Site>) -> String {
    let Some(variable) = variable else { return super::after_function(taker, kind) };
    let is_lock = |name: &str| {
        LOCK_TYPES.split_ascii_whitespace().any(|lock| name.split('<').next() == Some(lock))
    };
    // The innermost one that has a name of its own: a mutex may lie in what another guards.
    let locks = variable.steps.iter().filter(|step| step.type_name.as_deref().is_some_and(is_lock));
    let mut locks = locks.filter(|step| {
        !step.path.ends_with(".inner")
            && !step.path.ends_with(".once")
            && !step.path.contains("._M_")
    });
    match (locks.next_back(), &variable.steps[..]) {
        (Some(lock), _) => lock.path.clone(),
        (None, [symbol]) if symbol.size <= LARGEST_LOCK => symbol.path.clone(),
        (None, _) => variable.name(),
    }
}
