//! The signals that end a run, as a flag that rperf shares with its workers. Ctrl-C reaches them
//! all, and none may die of it before it has handed in what it measured.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

use super::memory::{Pages, Region};
use crate::kernel::process::{ENDING_SIGNALS, ends_a_run};

static FLAG: OnceLock<Region> = OnceLock::new();

pub fn catch() -> Result<()> {
    extern "C" fn raise(_: libc::c_int) {
        if let Some(flag) = FLAG.get() {
            flag[0].store(1, Relaxed);
        }
    }
    let flag = Region::shared(8, Pages::System)?;
    FLAG.get_or_init(|| flag);
    // SAFETY: the handler only loads and stores atomics. An inherited "ignore" for SIGCHLD would
    // hide how the workers end.
    unsafe {
        for signal in ENDING_SIGNALS.into_iter().filter(|signal| ends_a_run(*signal)) {
            libc::signal(signal, raise as *const () as libc::sighandler_t);
        }
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
    Ok(())
}

pub fn happened() -> bool {
    FLAG.get().is_some_and(|flag| flag[0].load(Relaxed) != 0)
}

/// For work that has nothing to show if it is cut short.
pub fn check() -> Result<()> {
    ensure!(!happened(), "interrupted before anything was measured");
    Ok(())
}

/// The outcome of one step in a series, or `None` if a signal left it with nothing to show.
pub fn unless_cut_short<T>(step: Result<T>) -> Result<Option<T>> {
    if happened() { Ok(step.ok()) } else { step.map(Some) }
}
