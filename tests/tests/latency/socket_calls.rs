//! Servers and clients that use the rarer system calls.

use std::process::Command;

use rperf_tests::*;

use super::{number, started_as};

fn report_of(command: &str, mode: &str) -> Result<Value> {
    let mut program = Command::new(workload("socket_calls")?);
    let (mut target, _) = started_as(program.arg(mode).env("AWAIT_GO", "1"))?;
    let flags = format!("--format json --no-children -p {}", target.pid());
    let mut watcher = rperf(&format!("{command} {flags} -- sh -c"));
    let watcher = watcher.arg("echo attached >&2; exec cat").start()?;
    watcher.wait_for("attached")?;
    target.send("\n")?;
    target.wait_for("done")?;
    watcher.finish()?.succeeded()?.json()
}

fn requests_of(mode: &str) -> Result<Value> {
    let report = report_of("latency", mode)?;
    needs(report["sees_requests"] == true, "Linux 6.3")?;
    assert_eq!(report["requests"]["count"], 2, "{report}");
    Ok(report["requests"].clone())
}

e2e!(a_reply_that_is_corked_by_a_flag_is_not_held_by_nagle);
fn a_reply_that_is_corked_by_a_flag_is_not_held_by_nagle() -> Result<()> {
    assert_eq!(requests_of("more")?["held_by_nagle"], 0);
    Ok(())
}

e2e!(the_pause_after_a_spliced_body_is_no_part_of_the_next_request);
fn the_pause_after_a_spliced_body_is_no_part_of_the_next_request() -> Result<()> {
    let requests = requests_of("splice")?;
    assert!(number(&requests["max_ns"]) < 250e6, "{requests}");
    Ok(())
}

e2e!(a_read_of_no_bytes_leaves_a_request_waiting);
fn a_read_of_no_bytes_leaves_a_request_waiting() -> Result<()> {
    let requests = requests_of("empty-read")?;
    assert!(number(&requests["total_ns"]) > 400e6, "{requests}");
    Ok(())
}

e2e!(a_unix_client_with_an_address_is_no_server);
fn a_unix_client_with_an_address_is_no_server() -> Result<()> {
    let report = report_of("why", "named-client")?;
    let lost = |kind: &str| report["budget_ns"][kind].as_u64().unwrap_or(0);
    assert!(lost("io") > 600_000_000, "{}", crate::why::summary(&report));
    Ok(())
}
