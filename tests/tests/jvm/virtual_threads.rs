//! Virtual threads, in the first JDK that has them and in the newest.

use rperf_tests::*;

use super::has_frame;
use crate::lock::{number, rows, total};
use crate::why::{assert_first, summary};

const LEDGER: &str = "VirtualThreads.LEDGER (ReentrantLock)";

fn run(command: &str, launcher: &str, arguments: &str) -> Result<Finished> {
    needs_root()?;
    needs_cpus(2)?;
    rperf(&format!("{command} --format json --")).args(java_command(launcher, arguments)?).succeed()
}

fn why(launcher: &str, arguments: &str) -> Result<Value> {
    run("why", launcher, arguments)?.json()
}

e2e!(a_lock_of_virtual_threads_is_blamed_on_its_holder);
fn a_lock_of_virtual_threads_is_blamed_on_its_holder() -> Result<()> {
    assert_first(&why(JAVA_21, "VirtualThreads lock")?, "lock", LEDGER, "price");
    assert_first(&why(NEWEST_JAVA, "VirtualThreads sleeping-holder")?, "lock", LEDGER, "fetch");
    assert_first(
        &why(NEWEST_JAVA, "VirtualThreads monitor")?,
        "lock",
        "VirtualThreads.JOURNAL",
        "price",
    );
    Ok(())
}

e2e!(the_waits_of_virtual_threads_agree_with_their_clocks);
fn the_waits_of_virtual_threads_agree_with_their_clocks() -> Result<()> {
    // The clocks start once rperf has noticed the JVM's first virtual thread.
    let arguments = "-XX:+UseZGC -DwarmUpMs=1000 VirtualThreads sleeping-holder 1";
    let run = run("lock --user", NEWEST_JAVA, arguments)?;
    let (waited, report) = (printed_figure(&run.stderr, "waited")?, run.json()?);
    let lock = &report["locks"][0];
    assert!(lock["name"] == LEDGER && lock["estimated"] == true, "{report:#}");
    assert!(has_frame(&lock["waiters"][0], "VirtualThreads.post"), "{lock:#}");
    let seen = total(lock) + number(&lock["open"]["wait_ns"]);
    assert!((seen as f64 / waited - 1.0).abs() < 0.2, "the program has {waited}: {lock:#}");
    Ok(())
}

e2e!(a_monitor_pins_a_virtual_thread_only_before_jdk_24);
fn a_monitor_pins_a_virtual_thread_only_before_jdk_24() -> Result<()> {
    let report = why(JAVA_21, "VirtualThreads pinned")?;
    let advises =
        |cause: &Value| cause["fix"].to_string().contains("pinned") && cause["minor"] == false;
    assert!(rows(&report, "causes").iter().any(advises), "{}", summary(&report));
    let report = why(NEWEST_JAVA, "VirtualThreads pinned 500")?;
    let is_wait =
        |cause: &Value| (cause["kind"] == "lock" || advises(cause)) && cause["minor"] == false;
    assert!(!rows(&report, "causes").iter().any(is_wait), "{}", summary(&report));
    assert!(!report["warnings"].to_string().contains("virtual"), "{}", report["warnings"]);
    Ok(())
}
