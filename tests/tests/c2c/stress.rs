//! In hard conditions, a run ends in a correct report that counts its losses, or in a clear error.

use std::fs;
use std::process::Command;
use std::time::Duration;

use rperf_tests::*;
use serde_json::Value;

use super::{as_command, at, attached, list, measure, only_line, running, seconds};

fn finds_the_slots(report: &Value) -> Result<()> {
    let line = list(&report["lines"]).iter().find(|line| line["name"] == "slots");
    let line = line.unwrap_or_else(|| panic!("{report:#}"));
    assert_eq!(line["verdict"], "false-sharing");
    let names: Vec<_> = list(&line["offsets"]).iter().map(|row| &row["name"]).collect();
    assert!(names == ["slots[0]", "slots[1]"] || names == ["slots[1]", "slots[0]"], "{line:#}");
    Ok(())
}

e2e!(ten_thousand_threads);
fn ten_thousand_threads() -> Result<()> {
    finds_the_slots(&as_command("", &workload("crowd")?, &["threads"])?)?;
    let most_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    needs(most_files.is_none_or(|most| most > 16_000), "a limit of 16,000 open files")?;
    finds_the_slots(&attached(&workload("crowd")?, &["threads"])?)
}

e2e!(a_fork_storm_whose_children_write_their_own_copies);
fn a_fork_storm_whose_children_write_their_own_copies() -> Result<()> {
    finds_the_slots(&attached(&workload("crowd")?, &["forks"])?)
}

e2e!(code_that_is_in_no_file, HOST | ARM64);
fn code_that_is_in_no_file() -> Result<()> {
    let report = as_command("", &workload("crowd")?, &["jit"])?;
    assert!(at(&report["lines"][0], 0)["dso"].is_null());
    finds_the_slots(&report)
}

e2e!(without_free_watchpoints_it_says_so_and_goes_on);
fn without_free_watchpoints_it_says_so_and_goes_on() -> Result<()> {
    let report = attached(&workload("crowd")?, &["busy"])?;
    assert!(report["warnings"].to_string().contains("no hardware watchpoints"), "{report:#}");
    assert!(report["coverage"]["watchpoint_hits"].is_null());
    finds_the_slots(&report)
}

e2e!(watchpoints_are_seldom_armed_while_memory_is_filled);
fn watchpoints_are_seldom_armed_while_memory_is_filled() -> Result<()> {
    needs(cfg!(target_arch = "x86_64"), "x86-64")?;
    for filler in ["user", "kernel"] {
        let report = as_command("", &workload("copying")?, &[filler])?;
        finds_the_slots(&report)?;
        let slowed = report["coverage"]["slowed_samples"].as_f64().context("no watchpoints")?;
        let samples = report["samples"].as_f64().context("no samples")?;
        // The budget is 1%, and the last turn may overrun it. Unbounded, it is over 90%.
        assert!(slowed > 0.0 && slowed < 0.1 * samples, "{filler}: {slowed} of {samples}");
    }
    Ok(())
}

e2e!(two_rperfs_at_once);
fn two_rperfs_at_once() -> Result<()> {
    let (_workload, pid) = running(&workload("sharing")?, &["atomics"])?;
    let start = || measure(&format!("-p {pid} --duration 1"))?.start();
    for rperf in [start()?, start()?] {
        only_line(&rperf.finish()?.succeeded()?.json()?, "false-sharing");
    }
    Ok(())
}

e2e!(a_target_that_execs_and_exits_is_still_named);
fn a_target_that_execs_and_exits_is_still_named() -> Result<()> {
    let script = r#"read go; exec "$0" atomics 0.5"#;
    let mut shell = Command::new("sh").args(["-c", script]).arg(workload("sharing")?).start()?;
    let rperf = measure(&format!("-v -p {}", shell.pid()))?.start()?;
    rperf.wait_for("sampling has started")?;
    shell.send("go\n")?;
    let report = rperf.finish()?.succeeded()?.json()?;
    assert_eq!(at(only_line(&report, "false-sharing"), 8)["name"], "stats.misses");
    Ok(())
}

e2e!(a_stopped_rperf_counts_what_it_missed);
fn a_stopped_rperf_counts_what_it_missed() -> Result<()> {
    let (_workload, pid) = running(&workload("sharing")?, &["atomics"])?;
    let rperf = measure(&format!("-v -F 5000 -p {pid}"))?.start()?;
    rperf.wait_for("turn: 1")?;
    rperf.signal(libc::SIGSTOP)?;
    std::thread::sleep(Duration::from_secs(3));
    rperf.signal(libc::SIGINT)?;
    rperf.signal(libc::SIGCONT)?;
    let report = rperf.finish()?.succeeded()?.json()?;
    only_line(&report, "false-sharing");
    assert!(report["lost"]["ring_buffer_full"].as_u64() > Some(0), "{report:#}");
    Ok(())
}

e2e!(a_low_limit_on_open_files_is_named);
fn a_low_limit_on_open_files_is_named() -> Result<()> {
    let (_workload, pid) = running(&workload("crowd")?, &["threads"])?;
    let inner = measure(&format!("-p {pid} --duration 1"))?;
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 64; exec "$0" "$@""#]).arg(inner.get_program());
    let refused = command.args(inner.get_args()).run()?.exited_with(1)?;
    assert!(refused.stderr.contains("ulimit -n"), "{refused}");
    Ok(())
}

e2e!(a_cpu_goes_offline, LINUX_6_12);
fn a_cpu_goes_offline() -> Result<()> {
    needs_guest()?;
    let _workload = running(&workload("sharing")?, &["heap"])?;
    let rperf = measure(&format!("-v -a --duration {}", seconds()))?.start()?;
    rperf.wait_for("sampling has started")?;
    let online = "/sys/devices/system/cpu/cpu3/online";
    fs::write(online, "0")?;
    let finished = rperf.finish();
    fs::write(online, "1")?;
    only_line(&finished?.succeeded()?.json()?, "false-sharing");
    Ok(())
}
