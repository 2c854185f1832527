//! What a test needs of the machine. Without it, `?` ends the test as skipped, with the reason.

use std::path::PathBuf;
use std::{env, fmt, thread};

use anyhow::Result;

use crate::in_guest;

#[derive(Debug)]
pub(crate) struct Skipped(pub String);

impl fmt::Display for Skipped {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Skipped {}

/// `return skip("why")` ends a test as skipped.
pub fn skip<T>(reason: impl Into<String>) -> Result<T> {
    Err(Skipped(reason.into()).into())
}

/// Skips the test with "needs `what`" unless `present`.
pub fn needs(present: bool, what: &str) -> Result<()> {
    if present { Ok(()) } else { skip(format!("needs {what}")) }
}

pub fn needs_root() -> Result<()> {
    needs(rustix::process::geteuid().is_root(), "root")
}

pub fn needs_guest() -> Result<()> {
    needs(in_guest(), "a guest")
}

/// Whether the tests that take minutes are to run.
pub fn wants_long_tests() -> bool {
    env::var("RPERF_TEST_LONG").is_ok_and(|it| it == "1")
}

pub fn needs_cpus(count: usize) -> Result<()> {
    let present = thread::available_parallelism()?.get() >= count;
    needs(present, &format!("{count} CPUs"))
}

pub fn needs_program(name: &str) -> Result<PathBuf> {
    which(name).map_or_else(|| skip(format!("needs the program {name}")), Ok)
}

/// The program that a shell would run for `name`.
pub fn which(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}
