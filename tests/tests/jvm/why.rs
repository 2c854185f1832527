//! `rperf why` on HotSpot.

use rperf_tests::*;

use super::has_frame;
use crate::lock::rows;

fn first_cause(arguments: &str) -> Result<Value> {
    needs_root()?;
    needs_cpus(2)?;
    let command = java_command(JAVA, arguments)?;
    Ok(rperf("why --format json --").args(command).succeed()?.json()?["causes"][0].take())
}

e2e!(why_blames_the_java_method_that_runs_under_a_lock);
fn why_blames_the_java_method_that_runs_under_a_lock() -> Result<()> {
    for (mode, name) in
        [("lock", "JavaLocks.ORDERS (ReentrantLock)"), ("monitor", "JavaLocks.class")]
    {
        let cause = first_cause(&format!("JavaLocks {mode}"))?;
        assert!(cause["kind"] == "lock" && cause["name"] == name, "{cause:#}");
        let is_price = |site| has_frame(site, "JavaLocks.price");
        assert!(rows(&cause, "culprits").first().is_some_and(is_price), "{cause:#}");
    }
    Ok(())
}

e2e!(why_finds_the_pauses_of_a_java_collector);
fn why_finds_the_pauses_of_a_java_collector() -> Result<()> {
    let cause = first_cause("-XX:+UseSerialGC Pauses")?;
    assert!(
        cause["kind"] == "gc"
            && cause["minor"] == false
            && cause["fix"].to_string().contains("-Xmx"),
        "{cause:#}"
    );
    Ok(())
}
