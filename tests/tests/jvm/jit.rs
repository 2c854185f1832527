//! Code that a JIT describes in a perf map or a jitdump file.

use std::process::Command;

use rperf_tests::*;

use super::{has_frame, marked, warnings};
use crate::lock::rows;

/// Runs the workload in a container with a `/tmp` of its own, which takes Node's files with it.
fn report_of(flags: &str) -> Result<Value> {
    needs_root()?;
    needs_program("node")?;
    let script = std::fs::read_to_string(checkout().join("tests/workloads/node/turns.js"))?;
    let inside = format!(
        "mount -t tmpfs tmp /tmp && cd /tmp && printf %s \"$0\" >turns.js && exec node {flags} turns.js"
    );
    let mut unshare = Command::new(needs_program("unshare")?);
    unshare.args(["--pid", "--fork", "--mount-proc", "sh", "-c"]);
    let node = unshare.args([inside, script]).start()?;
    node.wait_for("ready")?;
    rperf(&format!("lock --user --format json -d 0.5 -p {}", node.pid())).succeed()?.json()
}

fn waiter_in<'a>(report: &'a Value, function: &str) -> Option<&'a Value> {
    let all = ["locks", "idle"].into_iter().flat_map(|list| rows(report, list));
    all.flat_map(|row| rows(row, "waiters")).find(|waiter| has_frame(waiter, function))
}

e2e!(node_frames_are_named_from_a_perf_map_or_a_jitdump);
fn node_frames_are_named_from_a_perf_map_or_a_jitdump() -> Result<()> {
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let report = report_of(&format!("{flag} --interpreted-frames-native-stack"))?;
        let waiter = waiter_in(&report, "takeTurn").with_context(|| format!("{report:#}"))?;
        let lines =
            [marked("node/turns.js", "starts here")?, marked("node/turns.js", "waits here")?];
        let is_there = |line: &String| rows(waiter, "stack_sources").contains(&json!(line));
        assert!(lines.iter().any(is_there), "{flag}: {waiter:#}");
    }
    Ok(())
}

e2e!(node_without_a_perf_map_is_a_blind_spot);
fn node_without_a_perf_map_is_a_blind_spot() -> Result<()> {
    let report = report_of("")?;
    assert!(waiter_in(&report, "takeTurn").is_none());
    assert!(warnings(&report).contains("--perf-basic-prof"), "{}", warnings(&report));
    Ok(())
}
