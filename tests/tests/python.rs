//! Python programs: their frames, the GIL and their locks.

use std::process::Command;

use rperf_tests::*;

use crate::go::{first_cause, has_warning};
use crate::lock::{number, rows, sum, total};

fn line(marker: &str) -> Result<String> {
    source_line(&python_source(), marker)
}

fn report_of(command: &[String]) -> Result<Value> {
    needs_root()?;
    rperf("lock --user --format json --").args(command).succeed()?.json()
}

fn waiting(report: &Value, kind: &str) -> f64 {
    let of_kind = |lock: &Value| if lock["type"] == kind { total(lock) } else { 0 };
    sum(rows(report, "locks"), of_kind) as f64 / number(&report["duration_ns"]) as f64
}

fn the_gil_is_blamed_on_its_holders(python: &str) -> Result<()> {
    let report = report_of(&python_workload(python, "gil")?)?;
    let gil = &report["locks"][0];
    assert_eq!((&gil["name"], &gil["type"]), (&json!("Python GIL"), &json!("gil")), "{report:#}");
    assert_eq!(gil["holders"][0]["function"], "score_rows", "{gil:#}");
    let under = |caller: &str| {
        let caller = json!(format!("unequal_holders.<locals>.{caller}"));
        sum(
            rows(gil, "holders"),
            |it| if rows(it, "stack").contains(&caller) { total(it) } else { 0 },
        ) as f64
    };
    let (long, short) = (under("long_part"), under("short_part"));
    assert!(
        (1.7..6.0).contains(&(long / short)) && long + short > 0.7 * total(gil) as f64,
        "{gil:#}"
    );
    Ok(())
}

fn a_lock_has_its_line(command: &[String]) -> Result<()> {
    let report = report_of(command)?;
    let lock = &report["locks"][0];
    assert_eq!(
        (&lock["name"], &lock["type"]),
        (&json!("Index.add_blocks()"), &json!("mutex")),
        "{report:#}"
    );
    assert_eq!(lock["waiters"][0]["source"], line("add takes")?);
    assert_eq!(lock["holders"][0]["source"], line("add takes")?);
    Ok(())
}

fn queues_events_and_joins_are_idle(python: &str) -> Result<()> {
    let report = report_of(&python_workload(python, "idle")?)?;
    assert!(waiting(&report, "mutex") + waiting(&report, "condvar") < 0.1, "{report:#}");
    assert!(sum(rows(&report, "idle"), total) > 1_000_000_000, "{report:#}");
    Ok(())
}

fn a_deadlock_trips_the_gate(python: &str) -> Result<()> {
    let [python, arguments @ ..] = python_workload(python, "deadlock")?;
    let program = Command::new(python).args(arguments).start()?;
    program.wait_for("stuck")?;
    let flags = format!("-p {} -d 0.6 --fail-if possible_deadlock", program.pid());
    let report = rperf(&format!("lock --user --format json {flags}"))
        .start()?
        .finish()?
        .exited_with(3)?
        .json()?;
    let sources: Vec<_> = rows(&report, "blocked").iter().map(|it| it["source"].clone()).collect();
    assert_eq!(sources, vec![line("transfer is stuck")?; 2]);
    Ok(())
}

fn all_is_seen_in(python: &str, lock: &str) -> Result<()> {
    the_gil_is_blamed_on_its_holders(python)?;
    a_lock_has_its_line(&python_workload(python, lock)?)?;
    queues_events_and_joins_are_idle(python)?;
    a_deadlock_trips_the_gate(python)
}

e2e!(debians_python_has_its_gil_locks_and_deadlocks);
fn debians_python_has_its_gil_locks_and_deadlocks() -> Result<()> {
    all_is_seen_in(DEBIAN_PYTHON, "lock")
}

e2e!(so_has_python_3_12);
fn so_has_python_3_12() -> Result<()> {
    all_is_seen_in(NEWER_PYTHONS[0], "rlock")
}

e2e!(so_has_python_3_13);
fn so_has_python_3_13() -> Result<()> {
    all_is_seen_in(NEWER_PYTHONS[1], "lock")
}

e2e!(so_has_python_3_14);
fn so_has_python_3_14() -> Result<()> {
    all_is_seen_in(NEWER_PYTHONS[2], "rlock")
}

e2e!(so_has_python_3_15);
fn so_has_python_3_15() -> Result<()> {
    all_is_seen_in(NEWER_PYTHONS[3], "lock")
}

e2e!(a_stopped_world_is_no_lock);
fn a_stopped_world_is_no_lock() -> Result<()> {
    let report = report_of(&python_workload(FREE_THREADED_PYTHON, "garbage")?)?;
    let paused = |row: &Value| if row["type"] == "pause" { total(row) } else { 0 };
    assert!(sum(rows(&report, "idle"), paused) > 300_000_000, "{report:#}");
    assert!(waiting(&report, "mutex") < 0.1, "{report:#}");
    Ok(())
}

e2e!(python_in_a_pid_namespace_is_seen);
fn python_in_a_pid_namespace_is_seen() -> Result<()> {
    let unshare =
        [needs_program("unshare")?.display().to_string(), "--pid".into(), "--fork".into()];
    a_lock_has_its_line(&[unshare, python_workload(DEBIAN_PYTHON, "rlock")?].concat())
}

e2e!(work_in_processes_waits_for_no_lock);
fn work_in_processes_waits_for_no_lock() -> Result<()> {
    let report = report_of(&python_workload(DEBIAN_PYTHON, "processes")?)?;
    assert!(waiting(&report, "gil") + waiting(&report, "mutex") < 0.15, "{report:#}");
    assert!(!has_warning(&report, "asyncio"), "{report:#}");
    Ok(())
}

e2e!(greenlets_and_trio_are_blind_spots_only_where_they_run);
fn greenlets_and_trio_are_blind_spots_only_where_they_run() -> Result<()> {
    let python = needs_program(DEBIAN_PYTHON)?.display().to_string();
    for file in ["/lib/gevent/hub.py", "/lib/trio/_core/_run.py", "/srv/shop.py"] {
        let waits = "for _ in range(20): threading.Event().wait(0.03)";
        let script =
            format!("import asyncio, threading; exec(compile({waits:?}, {file:?}, 'exec'))");
        let report = report_of(&[python.clone(), "-c".into(), script])?;
        for library in ["gevent", "trio"] {
            assert_eq!(has_warning(&report, library), file.contains(library), "{report:#}");
        }
        assert!(!has_warning(&report, "asyncio"), "{report:#}");
    }
    Ok(())
}

e2e!(why_blames_the_gil_and_a_lock_on_the_code_under_them);
fn why_blames_the_gil_and_a_lock_on_the_code_under_them() -> Result<()> {
    for (mode, name, function) in
        [("gil", "Python GIL", "score_rows"), ("lock", "Index.add_blocks()", "checksum")]
    {
        let cause = first_cause(&python_workload(DEBIAN_PYTHON, mode)?)?;
        assert_eq!(cause["name"], name, "{cause:#}");
        assert!(rows(&cause["culprits"][0], "stack").contains(&function.into()), "{cause:#}");
    }
    Ok(())
}
