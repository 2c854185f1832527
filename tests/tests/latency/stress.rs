//! `rperf latency` under harsh conditions. Each ends in a right count, or in a counted loss.

use std::process::Command;

use rperf_tests::*;

use super::{number, started};

/// Every request is counted or lost, and none twice.
fn check_count(open: u32, rounds: u32) -> Result<()> {
    needs_root()?;
    let mut service = Command::new(workload("many_connections")?)
        .args([open, rounds].map(|it| it.to_string()))
        .start()?;
    needs(service.wait_for("files")?.starts_with("ready"), "a higher limit on open files")?;
    let watcher = attached(service.pid())?;
    service.send("\n")?;
    service.finish()?.succeeded()?;
    let report = watcher.finish()?.succeeded()?.json()?;
    let lost = report["lost"]["requests_table_full"].as_f64().unwrap_or(0.0);
    let (count, sent) = (number(&report["requests"]["count"]), f64::from(open * rounds));
    assert!(count <= sent && count + lost >= sent, "{count} of {sent}, {}", report["lost"]);
    Ok(())
}

fn attached(pid: u32) -> Result<Running> {
    let mut command = rperf(&format!("latency --format json --no-children -p {pid} -- sh -c"));
    let watcher = command.arg("echo attached >&2; exec cat").start()?;
    watcher.wait_for("attached")?;
    Ok(watcher)
}

e2e!(fifty_thousand_connections_are_counted, HOST | LINUX_6_12);
fn fifty_thousand_connections_are_counted() -> Result<()> {
    needs(wants_long_tests() || !in_guest(), "RPERF_TEST_LONG=1, and two minutes")?;
    check_count(50_000, 1)
}

e2e!(a_storm_of_short_connections_is_counted);
fn a_storm_of_short_connections_is_counted() -> Result<()> {
    check_count(1, 50_000)
}

e2e!(a_service_that_is_restarted_is_counted_both_times);
fn a_service_that_is_restarted_is_counted_both_times() -> Result<()> {
    needs_root()?;
    let mut command = rperf("latency --format json -- sh -c");
    command
        .arg("for run in 1 2; do $0 10 30 </dev/null >/dev/null; done")
        .arg(workload("many_connections")?);
    let report = command.succeed()?.json()?;
    assert_eq!(report["requests"]["count"], 600, "{}", report["verdict"]);
    Ok(())
}

e2e!(a_stopped_rperf_holds_no_request_up_and_keeps_the_count);
fn a_stopped_rperf_holds_no_request_up_and_keeps_the_count() -> Result<()> {
    let folder = temp_dir()?;
    let mut service = started("none", folder.path())?;
    let watcher = attached(service.pid())?;
    watcher.signal(libc::SIGSTOP)?;
    service.send("\n")?;
    let client: Value = serde_json::from_str(&service.wait_for("count")?)?;
    watcher.signal(libc::SIGCONT)?;
    assert_eq!(watcher.finish()?.succeeded()?.json()?["requests"]["count"], client["count"]);
    Ok(())
}
