//! The limit on open files, which an event for each CPU and thread soon reaches.

use std::sync::OnceLock;

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit to the hard one. Returns the limit that rperf was started with, which
/// is the one that a watched command must get.
pub fn raise_open_files() -> Rlimit {
    static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();
    *ORIGINAL.get_or_init(|| {
        let original = getrlimit(Resource::Nofile);
        // If this fails, the file that cannot be opened later says so.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original });
        original
    })
}

/// Refuses at once what would otherwise fail halfway, or leave binaries unread.
pub fn require_open_files(needed: u64) -> Result<()> {
    match raise_open_files().maximum {
        Some(limit) if limit < needed => {
            bail!(
                "this needs {needed} open files, and the limit is {limit}; raise it with `ulimit -n`"
            )
        }
        _ => Ok(()),
    }
}
