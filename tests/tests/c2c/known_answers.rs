//! Each case runs as rperf's command, and again with rperf attached to it.

use std::process::Command;

use rperf_tests::*;
use serde_json::{Value, json};

use super::{as_command, at, attached, list, measure, only_line, running, seconds};

fn both_ways(name: &str, arguments: &[&str], check: impl Fn(&Value) -> Result<()>) -> Result<()> {
    let program = workload(name)?;
    for _ in 0..std::env::var("RPERF_TEST_RUNS").map_or(Ok(1), |runs| runs.parse())? {
        check(&as_command("", &program, arguments)?)?;
        // Guests are slow, and one case shows that attaching works on their kernels.
        if !in_guest() || arguments == ["atomics"] {
            check(&attached(&program, arguments)?)?;
        }
    }
    Ok(())
}

fn case(name: &str, check: impl Fn(&Value) -> Result<()>) -> Result<()> {
    both_ways("sharing", &[name], check)
}

fn source(marker: &str) -> Result<String> {
    Ok(format!("sharing.c:{}", line_of("sharing", marker)?))
}

/// What a row says of who did what where.
fn summary(row: &Value) -> Value {
    let (reads, writes) = (row["reads"] != 0, row["writes"] != 0);
    json!([row["name"], row["size"], reads, writes, row["function"], row["source"], row["comm"]])
}

e2e!(atomics_on_two_fields, ALL_KERNELS);
fn atomics_on_two_fields() -> Result<()> {
    case("atomics", |report| {
        assert_eq!(
            (&report["schema"], &report["engine"]),
            (&json!("rperf.c2c/1"), &json!("software"))
        );
        let line = only_line(report, "false-sharing");
        assert_eq!(line["name"], "stats");
        assert!(
            report["counters"][0]["name"] == "task-clock"
                && report["counters"][0]["value"].as_f64() > Some(0.0)
        );
        let fix =
            "Put stats.hits and stats.misses on separate cache lines: align each to 64 bytes.";
        // An emulator's samples do not fall on the accesses, which then seem to cost nothing.
        assert!(line["fix"] == fix || in_guest() && line["minor"] == true, "{line:#}");
        for (offset, name, comm) in [(0, "stats.hits", "first"), (8, "stats.misses", "second")] {
            let row = at(line, offset);
            assert_eq!(
                (&row["name"], &row["size"], &row["comm"]),
                (&json!(name), &json!(8), &json!(comm))
            );
            assert!(row["cycles"].is_null() && row["transfers"].is_null());
            // Without LSE, an arm64 update is a load and a store, each with its row.
            let writes = |row: &Value| row["offset"] == offset && row["writes"] != 0;
            assert!(list(&line["offsets"]).iter().any(writes), "{line:#}");
            assert_eq!(["cpus", "nodes", "tids"].map(|ids| list(&row[ids]).len()), [1; 3]);
            // On arm64 the update is a call into libgcc.
            if cfg!(target_arch = "x86_64") {
                assert_ne!(row["writes"], 0);
                assert_eq!(
                    (&row["function"], &row["source"]),
                    (&json!("add_to"), &json!(source("the atomic update")?))
                );
            }
        }
        // An emulator takes interrupts only between blocks, so its samples say little of time.
        assert!(
            in_guest() || line["samples"].as_u64() > report["samples"].as_u64().map(|all| all / 2)
        );
        Ok(())
    })
}

e2e!(plain_stores_on_the_heap, HOST | LINUX_6_12 | ARM64);
fn plain_stores_on_the_heap() -> Result<()> {
    case("heap", |report| {
        let line = only_line(report, "false-sharing");
        assert_eq!(line["name"], "heap");
        for (offset, comm) in [(0, "first"), (8, "second")] {
            let expected =
                json!([null, 8, false, true, "store_to", source("the plain store")?, comm]);
            assert_eq!(summary(at(line, offset)), expected);
        }
        Ok(())
    })
}

e2e!(two_processes_in_shared_memory);
fn two_processes_in_shared_memory() -> Result<()> {
    case("shared-memory", |report| {
        let line = only_line(report, "false-sharing");
        assert!(line["name"].as_str().is_some_and(|name| name.contains("memfd:queue")), "{line}");
        assert_ne!(at(line, 0)["pids"], at(line, 8)["pids"]);
        Ok(())
    })
}

fn reader_beside(report: &Value, function: &str, marker: &str) -> Result<()> {
    let line = only_line(report, "false-sharing");
    let read =
        json!(["config.limit", 4, true, false, "read_limit", source("the hot read")?, "first"]);
    let write = json!(["config.updates", 8, false, true, function, source(marker)?, "second"]);
    assert_eq!([summary(at(line, 0)), summary(at(line, 48))], [read, write]);
    Ok(())
}

e2e!(one_writer_beside_one_reader);
fn one_writer_beside_one_reader() -> Result<()> {
    case("writer-reader", |report| reader_beside(report, "store_to", "the plain store"))
}

e2e!(a_rare_writer_beside_a_hot_reader, ALL_KERNELS);
fn a_rare_writer_beside_a_hot_reader() -> Result<()> {
    case("rare-writer", |report| reader_beside(report, "write_rarely", "the rare write"))
}

e2e!(a_rare_writer_in_another_process);
fn a_rare_writer_in_another_process() -> Result<()> {
    case("rare-writer-process", |report| {
        assert_eq!(at(only_line(report, "false-sharing"), 40)["function"], "write_rarely");
        Ok(())
    })
}

e2e!(a_rust_struct);
fn a_rust_struct() -> Result<()> {
    let source = format!("sharing_in_rust.rs:{}", line_of("sharing_in_rust", "the atomic update")?);
    both_ways("sharing_in_rust", &[], |report| {
        let line = only_line(report, "false-sharing");
        for (offset, field) in [(0, "STATS.hits"), (8, "STATS.misses")] {
            let row = at(line, offset);
            assert!(row["name"].as_str().is_some_and(|name| name.ends_with(field)), "{row}");
            assert_eq!(
                (&row["function"], &row["source"]),
                (&json!("sharing_in_rust::count"), &json!(source))
            );
        }
        Ok(())
    })
}

e2e!(one_counter_is_true_sharing, HOST | LINUX_6_12 | ARM64);
fn one_counter_is_true_sharing() -> Result<()> {
    case("one-counter", |report| {
        let line = only_line(report, "true-sharing");
        assert_eq!(
            (&at(line, 0)["name"], list(&at(line, 0)["tids"]).len()),
            (&json!("counter.total"), 2)
        );
        let is_told =
            line["fix"].as_str().is_some_and(|it| it.starts_with("Padding will not help"));
        assert!(is_told || in_guest() && line["minor"] == true, "{line:#}");
        Ok(())
    })
}

e2e!(a_mutex_and_its_data_are_true_sharing);
fn a_mutex_and_its_data_are_true_sharing() -> Result<()> {
    let report = as_command("", &workload("sharing")?, &["mutex"])?;
    assert_eq!(at(only_line(&report, "true-sharing"), 0)["name"], "account.lock");
    Ok(())
}

e2e!(a_constant_beside_a_shared_counter_is_both);
fn a_constant_beside_a_shared_counter_is_both() -> Result<()> {
    let report = as_command("", &workload("sharing")?, &["both"])?;
    assert_eq!(at(only_line(&report, "both"), 8)["name"], "counter.step");
    Ok(())
}

fn is_clean(report: &Value) -> Result<()> {
    assert!(list(&report["lines"]).is_empty(), "{report:#}");
    assert!(report["samples"].as_u64() > Some(100), "{report:#}");
    Ok(())
}

e2e!(nothing_for_padded_fields, ALL_KERNELS);
fn nothing_for_padded_fields() -> Result<()> {
    case("padded", is_clean)
}

e2e!(nothing_for_read_only_data);
fn nothing_for_read_only_data() -> Result<()> {
    case("read-only", is_clean)
}

e2e!(nothing_for_neighbours_used_in_turns);
fn nothing_for_neighbours_used_in_turns() -> Result<()> {
    case("in-turns", is_clean)
}

e2e!(nothing_for_threads_that_never_run_at_the_same_time);
fn nothing_for_threads_that_never_run_at_the_same_time() -> Result<()> {
    is_clean(&as_command("", &workload("sharing")?, &["short-turns"])?)
}

e2e!(nothing_for_threads_on_one_cpu);
fn nothing_for_threads_on_one_cpu() -> Result<()> {
    case("one-cpu", is_clean)
}

e2e!(nothing_for_private_memory_at_one_address);
fn nothing_for_private_memory_at_one_address() -> Result<()> {
    case("unrelated", is_clean)
}

e2e!(adjacent_lines_count_only_with_double_cl);
fn adjacent_lines_count_only_with_double_cl() -> Result<()> {
    let program = workload("sharing")?;
    is_clean(&as_command("", &program, &["next-line"])?)?;
    let report = as_command("--double-cl", &program, &["next-line"])?;
    assert_eq!(at(only_line(&report, "false-sharing"), 64)["name"], "adjacent.second");
    Ok(())
}

e2e!(unoptimised_and_stripped_builds);
fn unoptimised_and_stripped_builds() -> Result<()> {
    let unoptimised = Workload::new("sharing")?.flags("-O0").build()?;
    reader_beside(
        &as_command("", &unoptimised, &["rare-writer"])?,
        "write_rarely",
        "the rare write",
    )?;
    // This reader takes its pointer from the stack in every round.
    let report = as_command("", &unoptimised, &["rare-writer-process"])?;
    assert_eq!(at(only_line(&report, "false-sharing"), 40)["function"], "write_rarely");
    let without_dwarf = Workload::new("sharing")?.flags("-g0 -no-pie").build()?;
    let report = as_command("", &without_dwarf, &["atomics"])?;
    let row = at(only_line(&report, "false-sharing"), 8);
    assert_eq!((&row["name"], &row["source"]), (&json!("stats+0x8"), &Value::Null));
    Ok(())
}

e2e!(padding_the_named_fields_makes_the_report_clean);
fn padding_the_named_fields_makes_the_report_clean() -> Result<()> {
    let run = |program| measure("--duration 500ms --")?.arg(program).succeed()?.json();
    assert_eq!(
        at(only_line(&run(workload("cache")?)?, "false-sharing"), 8)["name"],
        "stats.misses"
    );
    is_clean(&run(Workload::new("cache")?.flags("-DPADDED").build()?)?)
}

e2e!(the_whole_system_is_sampled_without_watchpoints, TWO_NODES);
fn the_whole_system_is_sampled_without_watchpoints() -> Result<()> {
    let _workload = running(&workload("sharing")?, &["heap"])?;
    let report = measure(&format!("-a --duration {}", seconds()))?.succeed()?.json()?;
    let line = only_line(&report, "false-sharing");
    assert!(report["coverage"]["watchpoint_hits"].is_null());
    for offset in [0, 8] {
        let row = at(line, offset);
        let node = format!("/sys/devices/system/cpu/cpu{}/node{}", row["cpus"][0], row["nodes"][0]);
        assert!(std::path::Path::new(&node).exists(), "{node}");
    }
    Ok(())
}

e2e!(pids_are_those_of_rperfs_own_namespace);
fn pids_are_those_of_rperfs_own_namespace() -> Result<()> {
    let inner = measure("--")?;
    let mut command = Command::new(needs_program("unshare")?);
    command
        .args(["--pid", "--fork", "--mount-proc"])
        .arg(inner.get_program())
        .args(inner.get_args());
    let report = command.arg(workload("sharing")?).args(["rare-writer", "1"]).succeed()?.json()?;
    reader_beside(&report, "write_rarely", "the rare write")?;
    let tid = at(&report["lines"][0], 48)["tids"][0].as_u64();
    assert!(tid.is_some_and(|tid| (2..20).contains(&tid)), "{report:#}");
    Ok(())
}
