//! Runs parsers of untrusted bytes, so that a panic in one costs only its result.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

thread_local!(static IS_CONTAINED: Cell<bool> = const { Cell::new(false) });
#[cfg(test)]
thread_local!(static PANICS: Cell<u32> = const { Cell::new(0) });

pub fn contained<T>(parse: impl FnOnce() -> Option<T>) -> Option<T> {
    let was_contained = IS_CONTAINED.replace(true);
    let parsed = panic::catch_unwind(AssertUnwindSafe(parse));
    IS_CONTAINED.set(was_contained);
    #[cfg(test)]
    PANICS.set(PANICS.get() + u32::from(parsed.is_err()));
    parsed.ok().flatten()
}

/// On this thread.
#[cfg(test)]
pub fn contained_panics() -> u32 {
    PANICS.get()
}

/// Keeps the panic hook that is installed now for the panics that end rperf.
pub fn silence_contained_panics() {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !IS_CONTAINED.get() {
            hook(panic);
        }
    }));
}
