//! The waits of libraries whose stacks say little: stripped C libraries, and Abseil.

use std::path::Path;

use rperf_tests::*;

use super::is_in;
use crate::lock::{report_of, rows, sum, total};

/// The report of a workload that runs on a stripped glibc of 2.43 or later.
fn on_newer_glibc(program: &str, arguments: &str) -> Result<Value> {
    let loader = needs_program("with-newer-glibc")?;
    report_of("--user", &loader, &format!("{} {arguments}", workload(program)?.display()))
}

fn types(report: &Value, list: &str) -> Vec<String> {
    let mut types: Vec<_> = rows(report, list).iter().map(|row| row["type"].to_string()).collect();
    types.sort();
    types.dedup();
    types.iter().map(|name| name.trim_matches('"').into()).collect()
}

e2e!(a_newer_glibcs_idle_waits_are_no_locks);
fn a_newer_glibcs_idle_waits_are_no_locks() -> Result<()> {
    let report = on_newer_glibc("holders", "plain 4")?;
    let [lock] = rows(&report, "locks") else { bail!("not one lock in {report:#}") };
    assert!(lock["name"] == "registry.guard" && is_in(&lock["holders"][0], "hold_long"));
    assert_eq!(types(&report, "idle"), ["condvar", "join", "semaphore"], "{report:#}");
    assert_eq!((&report["unclassified"], &report["deadlocks"]), (&json!([]), &json!([])));
    Ok(())
}

e2e!(mallocs_lock_is_named_in_stripped_c_libraries);
fn mallocs_lock_is_named_in_stripped_c_libraries() -> Result<()> {
    let on_musl = Workload::new("holders")?.compiler("musl-gcc").build()?;
    for report in
        [on_newer_glibc("holders", "malloc 0")?, report_of("--user", &on_musl, "malloc 0")?]
    {
        assert_eq!(report["locks"][0]["name"], "malloc arena", "{report:#}");
        assert!(is_in(&report["locks"][0]["waiters"][0], "allocate"), "{report:#}");
        assert_eq!(report["unclassified"], json!([]));
    }
    Ok(())
}

e2e!(every_waiter_after_a_broadcast_counts);
fn every_waiter_after_a_broadcast_counts() -> Result<()> {
    let on_musl = Workload::new("misleading")?.compiler("musl-gcc").build()?;
    for program in [workload("misleading")?, on_musl] {
        let report = report_of("--user", &program, "broadcast")?;
        let waited = sum(rows(&report, "locks"), total);
        assert_eq!(types(&report, "locks"), ["mutex"], "{report:#}");
        // The sleep before the broadcast would add 600 ms.
        assert!((110_000_000..400_000_000).contains(&waited), "{report:#}");
    }
    Ok(())
}

e2e!(abseils_mutex_is_a_lock_and_its_notification_is_not);
fn abseils_mutex_is_a_lock_and_its_notification_is_not() -> Result<()> {
    needs(Path::new("/usr/include/absl").exists(), "Abseil's headers")?;
    let report = report_of("--user", &workload("abseil/waits")?, "")?;
    assert_eq!(rows(&report, "locks").len(), 1, "{report:#}");
    assert_eq!(report["locks"][0]["name"], "guard");
    assert!(is_in(&report["locks"][0]["holders"][0], "update"), "{report:#}");
    assert!(types(&report, "idle").contains(&"future".into()), "{report:#}");
    Ok(())
}
