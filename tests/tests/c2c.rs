//! `rperf c2c`, on workloads whose sharing is known by construction.

mod advice;
mod flags;
mod known_answers;
mod server;
mod stress;

use std::process::Command;

use rperf_tests::*;
use serde_json::Value;

/// The tests are of the software engine, also on a machine that has the other.
const JSON: &str = "c2c --engine software --format json";

fn measure(flags: &str) -> Result<Command> {
    needs_root()?;
    needs_cpus(2)?;
    // An emulated debug build needs a millisecond for a sample, and would never get to its watchpoints.
    let rate = if in_guest() { "-F 199" } else { "" };
    Ok(rperf(&format!("{JSON} {rate} {flags}")))
}

/// Emulation is slow, and shares the host's CPUs among the guest's.
fn seconds() -> &'static str {
    if in_guest() { "3" } else { "1" }
}

/// The report on `program arguments SECONDS` as rperf's command.
fn as_command(flags: &str, program: &std::path::Path, arguments: &[&str]) -> Result<Value> {
    measure(flags)?.arg("--").arg(program).args(arguments).arg(seconds()).succeed()?.json()
}

/// A workload that goes on until it is dropped, with its pids.
fn running(program: &std::path::Path, arguments: &[&str]) -> Result<(Running, String)> {
    let running = Command::new(program).args(arguments).arg("120").start()?;
    let pids = running.wait_for("ready")?.replace("ready", "").trim().to_owned();
    Ok((running, pids))
}

fn attached(program: &std::path::Path, arguments: &[&str]) -> Result<Value> {
    let (_running, pids) = running(program, arguments)?;
    measure(&format!("-p {pids} --duration {}", seconds()))?.succeed()?.json()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}

#[track_caller]
fn only_line<'a>(report: &'a Value, verdict: &str) -> &'a Value {
    let [line] = list(&report["lines"]) else { panic!("not one line: {report:#}") };
    assert_eq!(line["verdict"], verdict, "{report:#}");
    line
}

/// The busiest row at an offset.
#[track_caller]
fn at(line: &Value, offset: u64) -> &Value {
    let found = list(&line["offsets"]).iter().find(|row| row["offset"] == offset);
    found.unwrap_or_else(|| panic!("nothing at {offset}: {line:#}"))
}
