//! The names of objects, and debug info as it is shipped.

mod debuginfod;
mod objects;
mod processes;
mod sites;

use std::path::Path;
use std::process::Command;

use rperf_tests::*;

use crate::lock::named;

fn shell(folder: &Path, commands: &str) -> Result<()> {
    Command::new("sh").args(["-ec", commands]).current_dir(folder).succeed().map(drop)
}

/// For a report of the workload `ledger`.
fn assert_fully_named(report: &Value) -> Result<()> {
    let waiter = &named(report, "ledger.guard")?["waiters"][0];
    let line = format!("ledger.c:{}", line_of("names/ledger", "pthread_mutex_lock")?);
    assert_eq!((&waiter["function"], &waiter["source"]), (&json!("post_entry"), &json!(line)));
    Ok(())
}
