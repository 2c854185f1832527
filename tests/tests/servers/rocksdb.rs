//! RocksDB's `db_bench`, beside its own perf context.

use std::process::Command;

use rperf_tests::*;

use super::{assert_at_rest, assert_near};
use crate::lock::{rows, total};

fn db_bench(mut command: Command, folder: &tempfile::TempDir, arguments: &str) -> Result<Command> {
    needs_root()?;
    command.arg(needs_program("db_bench")?).arg(format!("--db={}/db", folder.path().display()));
    command.args(arguments.split_whitespace());
    Ok(command)
}

/// The report, and what `db_bench` printed.
fn watch(folder: &tempfile::TempDir, arguments: &str) -> Result<(Value, String)> {
    let file = folder.path().join("report.json");
    let mut command = rperf("lock --format json --output");
    command.arg(&file).arg("--");
    let printed = db_bench(command, folder, arguments)?.succeed()?.stdout;
    Ok((serde_json::from_slice(&std::fs::read(file)?)?, printed))
}

fn passes(site: &Value, function: &str) -> bool {
    rows(site, "stack").iter().any(|frame| frame.as_str().is_some_and(|it| it.contains(function)))
}

e2e!(rocksdbs_writers_wait_for_their_group_leader);
fn rocksdbs_writers_wait_for_their_group_leader() -> Result<()> {
    // Its own figure also has the spinning before a sleep, and the wait for the others' writes to
    // memory, so both are turned off.
    let arguments = "--benchmarks=fillrandom --sync=1 --threads=8 --duration=2 --perf_level=4 \
        --enable_write_thread_adaptive_yield=0 --allow_concurrent_memtable_write=0";
    let (report, printed) = watch(&temp_dir()?, arguments)?;
    let first = &report["locks"][0];
    assert!(passes(&first["waiters"][0], "JoinBatchGroup"), "{report:#}");
    assert!(passes(&first["holders"][0], "WriteImpl"), "{report:#}");
    let figures = printed.split("write_thread_wait_nanos = ").skip(1);
    let each: Vec<f64> = figures.filter_map(|rest| rest.split(',').next()?.parse().ok()).collect();
    ensure!(!each.is_empty(), "no figure in {printed}");
    assert_near(total(first) as f64, 8.0 * each.iter().sum::<f64>() / each.len() as f64, &report);
    Ok(())
}

e2e!(rocksdbs_cache_shard_is_named_past_its_mutex_class);
fn rocksdbs_cache_shard_is_named_past_its_mutex_class() -> Result<()> {
    let folder = temp_dir()?;
    db_bench(Command::new("env"), &folder, "--benchmarks=fillseq,flush --num=20000")?.succeed()?;
    let arguments = "--benchmarks=readrandom --use_existing_db --num=20000 --threads=8 \
        --duration=1 --cache_numshardbits=0";
    let (report, _) = watch(&folder, arguments)?;
    let first = &report["locks"][0];
    for site in [&first["waiters"][0], &first["holders"][0]] {
        assert!(site["function"].to_string().contains("LRUCacheShard"), "{report:#}");
    }
    Ok(())
}

e2e!(rocksdb_at_rest_has_no_lock);
fn rocksdb_at_rest_has_no_lock() -> Result<()> {
    // It sleeps for five seconds before it looks for compactions.
    let folder = temp_dir()?;
    let arguments = "--benchmarks=fillseq,waitforcompaction --num=1000";
    let mut unbuffered = Command::new("stdbuf");
    unbuffered.arg("-oL");
    let server = db_bench(unbuffered, &folder, arguments)?.start()?;
    server.wait_for("micros/op")?;
    let report =
        rperf(&format!("lock --format json -d 500ms -p {}", server.pid())).succeed()?.json()?;
    assert_at_rest(&report);
    assert!(!rows(&report, "idle").is_empty());
    Ok(())
}
