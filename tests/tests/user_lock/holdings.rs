//! How much of the work is under a lock, which `why` gives as the cores that the lock allows.

use std::ffi::OsStr;

use rperf_tests::*;

use crate::lock::rows;

fn limits<S: AsRef<OsStr>>(command: impl IntoIterator<Item = S>) -> Result<Vec<Value>> {
    needs_root()?;
    let report = rperf("why --format json --").args(command).succeed()?.json()?;
    Ok(rows(&report, "limits").iter().filter(|limit| limit["kind"] == "lock").cloned().collect())
}

fn of_workload(name: &str, arguments: &str) -> Result<Vec<Value>> {
    let program = workload(name)?;
    limits([program.as_os_str()].into_iter().chain(arguments.split(' ').map(OsStr::new)))
}

/// Each workload does a fifth of its work under its lock.
#[track_caller]
fn assert_allows_five_cores(limits: &[Value], name: &str) {
    let first = limits.first().unwrap_or(&Value::Null);
    let cores = first["max_cores"]["likely"].as_f64().unwrap_or(0.0);
    assert!(first["name"] == name && (3.0..9.0).contains(&cores), "{name}: {limits:#?}");
}

e2e!(a_lock_that_never_blocks_is_found_and_measured);
fn a_lock_that_never_blocks_is_found_and_measured() -> Result<()> {
    for (kind, name) in
        [("pthread", "ledger_guard"), ("heap", "around post_entry()"), ("spin", "ledger_spinlock")]
    {
        assert_allows_five_cores(&of_workload("lock_share", &format!("{kind} 1 20 100"))?, name);
    }
    assert_eq!(of_workload("lock_share", "none 2 20 100 1")?, [] as [Value; 0]);
    Ok(())
}

e2e!(a_lock_without_an_owner_is_measured);
fn a_lock_without_an_owner_is_measured() -> Result<()> {
    needs_cpus(2)?;
    assert_allows_five_cores(&of_workload("lock_share_in_rust", "2 20 100")?, "LEDGER");
    for (kind, name) in
        [("monitor", "LockShare.MONITOR (Object)"), ("lock", "LockShare.LOCK (ReentrantLock)")]
    {
        let command = java_command(JAVA, &format!("LockShare {kind} 2 20 100"))?;
        assert_allows_five_cores(&limits(command)?, name);
    }
    Ok(())
}
