//! What to call a lock, and the site of a stack.

use crate::process::{Code, NamedFrame};
use crate::runtimes::kernel;
use crate::runtimes::native::library::{is_lock_type, is_private_field};
use crate::runtimes::native::sites;
use crate::schema::Site;
use crate::symbols::{Symbols, Variable};

/// A symbol without a type that is no larger than this is taken to be the lock itself.
const LARGEST_LOCK: u64 = 64;

/// The site of a kernel's or a user's stack, given leaf first.
pub fn site(frames: &[NamedFrame], comm: Option<String>) -> Site {
    match frames.first().and_then(|leaf| leaf.frame.dso.as_deref()) {
        Some("[kernel]") => kernel::site(frames.iter().map(|named| &*named.frame.function), comm),
        _ => sites::site(frames, comm),
    }
}

/// The name of a lock that has none of its own.
pub fn after_function(taker: Option<&Site>, kind: &str) -> String {
    match taker.and_then(|site| site.function.as_deref()) {
        Some(function) => format!("{function}()"),
        None => format!("(unnamed {kind})"),
    }
}

/// Whether a runtime has only called a lock after one of the functions that take it.
pub fn is_after_function(name: &str) -> bool {
    name.contains("()")
}

/// The way into a variable stops at the lock, since what is inside that is the library's.
pub fn after_variable(variable: &Variable) -> String {
    // Go's locks guard nothing inside them, but are built from one another.
    let of_go = |name: &str| matches!(name, "sync.Mutex" | "sync.RWMutex" | "sync.Once");
    if let Some(lock) = variable.steps.iter().find(|it| it.type_name.as_deref().is_some_and(of_go))
    {
        return lock.path.clone();
    }
    let mut locks = variable.steps.iter().filter(|step| {
        step.type_name.as_deref().is_some_and(is_lock_type) && !is_private_field(&step.path)
    });
    // The innermost one that has a name of its own: a mutex may lie in what another guards.
    match (locks.next_back(), &variable.steps[..]) {
        (Some(lock), _) => lock.path.clone(),
        (None, [symbol]) if symbol.size <= LARGEST_LOCK => symbol.path.clone(),
        (None, _) => variable.name(),
    }
}

/// The type and field of a lock on the heap or on a stack, such as `Cache.guard`.
pub fn after_type(stack: &[Code], is_parker: bool, symbols: &mut Symbols) -> Option<String> {
    let object = if is_parker {
        // The futex is the thread's, and the lock is what the program passed to the library.
        let is_programs =
            |code: &Code| !symbols.stack_frames(&[*code]).iter().all(sites::is_locking_library);
        let call = stack.iter().position(is_programs)?;
        let is_lock = |object: &Variable| {
            object.steps.iter().flat_map(|step| &step.type_name).any(|it| is_lock_type(it))
        };
        symbols.argument_object(&stack[call..]).filter(is_lock)?
    } else {
        symbols.futex_object(stack)?
    };
    // Unrelated locks have the same type, and the same wrapper.
    let outermost = &object.steps.first()?.path;
    (!is_lock_type(outermost) && !sites::is_wrapper_type(outermost))
        .then(|| after_variable(&object))
}
