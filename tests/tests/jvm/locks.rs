//! `rperf lock` on HotSpot.

use std::process::Command;

use rperf_tests::*;

use super::{has_frame, marked, warnings};
use crate::lock::{attached, named, number, rows, sum, total};

/// The locks of `Holders`, by the marks in its source.
const LOCKS: [(&str, &str, &str); 5] = [
    ("block", "Holders.guard (Holders$Guard)", "monitor"),
    ("method", "Holders.this (Holders)", "monitor"),
    ("reentrant", "Holders.orders (ReentrantLock)", "mutex"),
    ("rwlock", "Holders.prices (ReentrantReadWriteLock)", "rwlock"),
    ("custom", "Holders.turnstile (Holders$Turnstile)", "mutex"),
];

/// So that a method is compiled at its first call, but only the workload's.
const COMPILE: &str =
    "-Xcomp -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Holders::hold*";

fn lock(flags: &str, launcher: &str, arguments: &str) -> Result<Finished> {
    needs_root()?;
    let command = java_command(launcher, arguments)?;
    rperf(&format!("lock --user --format json {flags} --")).args(command).run()
}

/// Attaches to a JVM that has started, and stays until that has exited.
fn attached_until_exit(launcher: &str, arguments: &str) -> Result<Value> {
    needs_root()?;
    let mut jvm = java(launcher, arguments)?.start()?;
    jvm.wait_for("ready")?;
    let watching = attached(&format!("--user --format json -p {}", jvm.pid()))?;
    jvm.send("go\n")?;
    jvm.finish()?.succeeded()?;
    watching.finish()?.succeeded()?.json()
}

e2e!(a_java_lock_is_first_with_its_name_and_lines);
fn a_java_lock_is_first_with_its_name_and_lines() -> Result<()> {
    needs_cpus(2)?;
    for (mode, name, method) in [
        ("lock", "JavaLocks.ORDERS (ReentrantLock)", "JavaLocks.placeOrder"),
        ("monitor", "JavaLocks.class", "JavaLocks.placeOrderInMonitor"),
    ] {
        let report = lock("", JAVA, &format!("JavaLocks {mode}"))?.succeeded()?.json()?;
        let first = &report["locks"][0];
        assert_eq!(first["name"], name, "{report:#}");
        let line = marked("java/JavaLocks.java", &format!("takes the {mode}"))?;
        assert_eq!(first["waiters"][0]["source"], line, "{first:#}");
        assert_eq!(first["holders"][0]["function"], method, "{first:#}");
    }
    lock("--fail-if threads_waiting>0.2", JAVA, "JavaLocks fixed")?.succeeded()?;
    Ok(())
}

/// Each lock has its name, line and worst holder while the collector moves it, and nothing else
/// that the program waits for counts.
fn check_holders(launcher: &str, flags: &str) -> Result<Value> {
    let report = attached_until_exit(launcher, &format!("{flags} Holders"))?;
    let mut known = 0;
    for (mark, name, kind) in LOCKS {
        let lock = named(&report, name)?;
        let line = marked("java/Holders.java", &format!("takes {mark}"))?;
        let waiter = &lock["waiters"][0];
        assert!(lock["type"] == kind && waiter["source"] == line, "{flags}: {lock:#}");
        assert!(has_frame(waiter, "Holders.holdShort"), "{flags}: {lock:#}");
        let blame = |method| {
            sum(rows(lock, "holders"), |one| if has_frame(one, method) { total(one) } else { 0 })
        };
        assert!(blame("Holders.holdLong") > 2 * blame("Holders.holdShort"), "{flags}: {lock:#}");
        assert_eq!(lock["holders"][0]["function"], waiter["function"], "{flags}: {lock:#}");
        known += total(lock);
    }
    assert!(sum(rows(&report, "locks"), total) - known < known / 5, "{flags}: {report:#}");
    assert!(rows(&report, "idle").iter().any(|row| row["type"] == "pool"), "{report:#}");
    assert_eq!(report["deadlocks"], json!([]));
    assert!(!warnings(&report).contains("virtual threads"), "{}", warnings(&report));
    Ok(report)
}

e2e!(java_holders_are_blamed_in_interpreted_and_inlined_code);
fn java_holders_are_blamed_in_interpreted_and_inlined_code() -> Result<()> {
    check_holders(JAVA, "-Xint -XX:+UseG1GC -XX:-UseCompressedOops")?;
    check_holders(JAVA, &format!("{COMPILE} -XX:TieredStopAtLevel=1")).map(drop)
}

e2e!(java_holders_are_blamed_on_the_newest_jdk);
fn java_holders_are_blamed_on_the_newest_jdk() -> Result<()> {
    check_holders(NEWEST_JAVA, "-Xint -XX:+UseZGC")?;
    let optimised = format!("{COMPILE} -XX:-TieredCompilation -XX:+UseCompactObjectHeaders");
    check_holders(NEWEST_JAVA, &optimised).map(drop)
}

e2e!(java_totals_agree_with_flight_recorder);
fn java_totals_agree_with_flight_recorder() -> Result<()> {
    let folder = temp_dir()?;
    let file = folder.path().join("locks.jfr");
    let report = attached_until_exit(JAVA, &format!("Holders {}", file.display()))?;
    let recorded = java(JAVA, "FlightTotals")?.arg(&file).succeed()?.json()?;
    for (mark, name, _) in LOCKS {
        let ratio = total(named(&report, name)?) as f64 / number(&recorded[mark]) as f64;
        assert!((ratio - 1.0).abs() < 0.2, "{name}: {ratio} of {recorded}");
    }
    Ok(())
}

e2e!(a_java_deadlock_trips_the_gate);
fn a_java_deadlock_trips_the_gate() -> Result<()> {
    let finished = lock("--fail-if deadlock -d 3.5", JAVA, "JavaDeadlock")?;
    let report = finished.exited_with(3)?.json()?;
    assert_eq!(report["deadlocks"][0]["confirmed"], true, "{report:#}");
    // The JVM wakes a waiter at least once a second, to look at the monitor again.
    let blocked = rows(&report, "blocked").iter().map(|thread| number(&thread["waited_ns"]));
    assert!(blocked.min() > Some(1_000_000_000), "{report:#}");
    Ok(())
}

e2e!(an_old_java_deadlock_is_found_inside_a_container);
fn an_old_java_deadlock_is_found_inside_a_container() -> Result<()> {
    needs_root()?;
    for launcher in [JAVA, NEWEST_JAVA] {
        let mut unshare = Command::new(needs_program("unshare")?);
        unshare.args(["--pid", "--fork", "--mount-proc"]);
        let jvm = unshare.args(java_command(launcher, "MixedDeadlock")?).start()?;
        jvm.wait_for("ready")?;
        let flags = format!("lock --user --format json --fail-if deadlock -d 0.3 -p {}", jvm.pid());
        let report = rperf(&flags).run()?.exited_with(3)?.json()?;
        let cycle = rows(&report, "blocked").iter().map(|thread| {
            format!("{} {} {}", thread["comm"], thread["lock"], thread["owner"]["comm"])
        });
        let mut cycle: Vec<_> = cycle.map(|text| text.replace('"', "")).collect();
        cycle.sort();
        let expected = [
            "auditor MixedDeadlock.LEDGER (Object) poster",
            "poster MixedDeadlock.AUDIT (ReentrantLock) auditor",
        ];
        assert_eq!(cycle, expected, "{report:#}");
    }
    Ok(())
}

e2e!(a_java_pool_whose_takers_wake_each_other_stays_idle);
fn a_java_pool_whose_takers_wake_each_other_stays_idle() -> Result<()> {
    let report = lock("", JAVA, "OwnPool")?.succeeded()?.json()?;
    let is_queue = |row: &Value| row["name"].to_string().contains("notEmpty");
    assert!(!rows(&report, "locks").iter().any(is_queue), "{report:#}");
    assert!(rows(&report, "idle").iter().any(is_queue), "{report:#}");
    Ok(())
}
