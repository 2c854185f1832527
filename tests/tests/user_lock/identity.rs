//! Which waits are for one lock, and what a lock without a name is called, in `lock` and `why`.

use std::path::PathBuf;

use rperf_tests::*;

use crate::lock::{report_of, rows};

/// With debug info, the lock would be called after the pointer to it.
fn program() -> Result<PathBuf> {
    Workload::new("one_lock_many_sites")?.flags("-g0").build()
}

fn why(mode: &str) -> Result<Value> {
    needs_root()?;
    rperf("why --format json --").arg(program()?).arg(mode).succeed()?.json()
}

fn names<'a>(rows: impl IntoIterator<Item = &'a Value>) -> Vec<&'a str> {
    let mut names = Vec::from_iter(rows.into_iter().filter_map(|row| row["name"].as_str()));
    names.sort_unstable();
    names
}

/// Those whose names have `part` in them.
fn lock_causes<'a>(report: &'a Value, part: &str) -> Vec<&'a str> {
    let locks = names(rows(report, "causes").iter().filter(|it| it["kind"] == "lock"));
    locks.into_iter().filter(|name| name.contains(part)).collect()
}

e2e!(a_lock_that_many_functions_take_has_one_name);
fn a_lock_that_many_functions_take_has_one_name() -> Result<()> {
    let report = report_of("--user", &program()?, "sites")?;
    assert_eq!(report["locks"][0]["name"], "under serve()", "{report:#}");
    let report = why("sites")?;
    assert_eq!(lock_causes(&report, "()"), ["under serve()"]);

    // What the scheduler's probes cannot count is null.
    let row = &report["lock"]["locks"][0];
    assert_eq!((&row["name"], &row["returned_at_once"]), (&json!("under serve()"), &Value::Null));
    assert!(row["contended"].as_u64() > Some(100), "{row:#}");
    let holder = row["holders"][0]["function"].as_str().unwrap_or_default();
    assert!(holder.starts_with("op_"), "{row:#}");
    Ok(())
}

e2e!(an_array_of_locks_is_one_cause);
fn an_array_of_locks_is_one_cause() -> Result<()> {
    let mut command = rperf("why --format json --");
    needs_root()?;
    let report = command.arg(workload("one_lock_many_sites")?).arg("twins").succeed()?.json()?;
    assert_eq!(lock_causes(&report, "shards"), ["shards[]"]);
    Ok(())
}

e2e!(a_why_report_confirms_a_deadlock);
fn a_why_report_confirms_a_deadlock() -> Result<()> {
    needs_root()?;
    let mut command = rperf("why --format json --");
    let report = command.arg(workload("one_lock_many_sites")?).arg("deadlock").succeed()?.json()?;
    let deadlock = &report["lock"]["deadlocks"][0];
    let mut locks = Vec::from_iter(rows(deadlock, "locks").iter().filter_map(Value::as_str));
    locks.sort_unstable();
    assert_eq!(locks, ["shards[0]", "shards[1]", "shards[2]"], "{:#}", report["lock"]);
    assert_eq!(deadlock["confirmed"], true);
    Ok(())
}

e2e!(a_java_monitor_is_one_lock_for_any_number_of_methods_and_threads);
fn a_java_monitor_is_one_lock_for_any_number_of_methods_and_threads() -> Result<()> {
    needs_root()?;
    let command = java_command(JAVA, "ManyTakers 200")?;
    let report = rperf("why --format json --").args(command).succeed()?.json()?;
    let is_monitors = |cause: &&Value| cause["waiters"].to_string().contains("monitorenter");
    let causes = Vec::from_iter(
        rows(&report, "causes")
            .iter()
            .filter(|it| it["kind"] == "lock" && it["minor"] == false)
            .filter(is_monitors),
    );
    assert_eq!(names(causes.iter().copied()), ["Object"], "{:#}", report["causes"]);
    let waiters = causes[0]["waiters"].to_string();
    for method in ["add", "amend", "audit", "cancel", "close", "fill", "quote", "settle"] {
        assert!(waiters.contains(&format!("ManyTakers.{method}")), "{method}: {waiters}");
    }
    Ok(())
}

e2e!(a_lock_in_zgcs_heap_is_not_in_shared_memory);
fn a_lock_in_zgcs_heap_is_not_in_shared_memory() -> Result<()> {
    needs_root()?;
    let command = java_command(JAVA, "-XX:+UseZGC JavaLocks")?;
    let report = rperf("lock --user --format json --").args(command).succeed()?.json()?;
    assert!(
        names(rows(&report, "locks")).contains(&"JavaLocks.ORDERS (ReentrantLock)"),
        "{report:#}"
    );
    assert!(!report["warnings"].to_string().contains("shared memory"), "{}", report["warnings"]);
    Ok(())
}
