//! Goroutines and tokio's tasks: their waits in `lock` and in a trace, against the programs' own timers.

use std::path::{Path, PathBuf};
use std::process::Command;

use rperf_tests::*;

use crate::go::has_warning;
use crate::lock::{attached, number, rows, total};
use crate::schedule::Trace;

const FIRST_TASK: u64 = 1 << 30;
const STRIPPED: &[&str] = &["-ldflags=-s -w"];
/// Five of the workloads' six tasks wait for most of the time.
const FEWEST_WAITING: f64 = 2.5;

fn go_source() -> PathBuf {
    checkout().join("tests/workloads/go/tasks.go")
}

fn go(go: &str) -> Result<PathBuf> {
    go_program(go, &go_source(), STRIPPED)
}

fn ready(program: &Path, arguments: &str) -> Result<Running> {
    needs_root()?;
    let running = Command::new(program).args(arguments.split(' ')).start()?;
    running.wait_for("ready")?;
    Ok(running)
}

/// The row of `lock` with the most waiting, which must be as much as the program has timed.
fn checked_lock(program: &Path, arguments: &str) -> Result<Value> {
    let mut program = ready(program, arguments)?;
    let watching = attached(&format!("--user --format json -p {}", program.pid()))?;
    program.send("go\n")?;
    let blocked = printed_figure(&program.finish()?.succeeded()?.stderr, "blocked")?;
    let report = watching.finish()?.succeeded()?.json()?;
    let lock = rows(&report, "locks").first().with_context(|| format!("no lock in {report:#}"))?;
    let waited = total(lock) + number(&lock["open"]["wait_ns"]);
    assert!((waited as f64 / blocked - 1.0).abs() < 0.2, "the program has {blocked}: {report:#}");
    assert!(lock["estimated"] == true && !has_warning(&report, "not seen"), "{report:#}");
    Ok(lock.clone())
}

/// The trace of a run that starts its work at once.
fn traced(program: &Path, arguments: &str) -> Result<Trace> {
    let script = format!("exec \"$0\" {arguments} </dev/null");
    Trace::record(|why| why.args(["--", "sh", "-c", &script]).arg(program))
}

/// A task's wait.
struct Wait<'a> {
    trace: &'a Trace,
    fields: &'a Value,
}

impl Wait<'_> {
    fn listed(&self, list: &str, index: u64) -> &Value {
        &self.trace.fields[list][index as usize]
    }

    fn resource(&self) -> &Value {
        self.listed("resources", number(&self.fields[4][0]))
    }

    fn queue(&self) -> u64 {
        number(&self.fields[4][2])
    }

    fn seconds(&self) -> f64 {
        (number(&self.fields[2]) - number(&self.fields[1])) as f64 / 1e9
    }

    fn weight(&self) -> f64 {
        self.listed("tasks", number(&self.fields[0]) - FIRST_TASK)["weight"].as_f64().unwrap_or(0.0)
    }
}

/// Those of tasks on a primitive, at the line of `source` that has `marker`.
fn waits_at<'a>(
    trace: &'a Trace,
    primitive: &str,
    source: &Path,
    marker: &str,
) -> Result<Vec<Wait<'a>>> {
    let line = source_line(source, marker)?;
    let of_tasks = trace.waits.iter().filter(|it| number(&it[0]) >= FIRST_TASK && !it[4].is_null());
    let is_there = |wait: &Wait| {
        wait.listed("sites", number(&wait.fields[4][1]))["site"]["source"] == line.as_str()
            && wait.resource()["primitive"] == primitive
    };
    let waits = Vec::from_iter(of_tasks.map(|fields| Wait { trace, fields }).filter(is_there));
    ensure!(!waits.is_empty(), "no {primitive} at {line}: {:#}", trace.fields["resources"]);
    Ok(waits)
}

/// The workloads' tasks take turns for 1.2 seconds.
fn waiting(waits: &[Wait]) -> f64 {
    waits.iter().map(|wait| wait.seconds() * wait.weight()).sum::<f64>() / 1.2
}

e2e!(a_channel_as_a_semaphore_agrees_with_the_block_profile_among_idle_goroutines);
fn a_channel_as_a_semaphore_agrees_with_the_block_profile_among_idle_goroutines() -> Result<()> {
    for version in [DEBIAN_GO, NEWEST_GO] {
        let lock = checked_lock(&go(version)?, "upload 1000")?;
        assert_eq!((&lock["name"], &lock["type"]), (&json!("main.upload()"), &json!("semaphore")));
        assert_eq!(lock["waiters"][0]["source"], source_line(&go_source(), "upload takes")?);
    }
    Ok(())
}

e2e!(a_pool_of_connections_has_its_queue_and_its_holder);
fn a_pool_of_connections_has_its_queue_and_its_holder() -> Result<()> {
    let trace = traced(&go(NEWEST_GO)?, "fetch")?;
    let queued = waits_at(&trace, "Semaphore", &go_source(), "fetch asks")?;
    assert_eq!(queued[0].resource()["type_name"], "connection pool");
    assert!(
        waiting(&queued) > FEWEST_WAITING
            && queued.iter().all(|it| it.queue() == queued[0].queue())
    );
    assert!(waiting(&waits_at(&trace, "Stream", &go_source(), "fetch asks")?) > 0.5);
    Ok(())
}

e2e!(a_tickers_channel_is_a_timer_in_old_and_new_releases);
fn a_tickers_channel_is_a_timer_in_old_and_new_releases() -> Result<()> {
    for version in [DEBIAN_GO, NEWEST_GO] {
        let trace = traced(&go(version)?, "throttle")?;
        let throttled = waits_at(&trace, "Timer", &go_source(), "throttle ticks")?;
        assert!(waiting(&throttled) > FEWEST_WAITING, "{version}");
    }
    Ok(())
}

e2e!(a_stall_is_where_it_happened_and_its_holder_is_the_waker);
fn a_stall_is_where_it_happened_and_its_holder_is_the_waker() -> Result<()> {
    let trace = traced(&go(DEBIAN_GO)?, "refresh")?;
    let held = waits_at(&trace, "Timer", &go_source(), "refresh holds")?;
    let stalled = waits_at(&trace, "Lock", &go_source(), "reader takes")?;
    let long = Vec::from_iter(stalled.iter().filter(|wait| wait.seconds() > 0.15));
    assert_eq!(long.len(), 5);
    assert!(long.iter().all(|wait| wait.fields[5]["Thread"] == held[0].fields[0]));
    Ok(())
}

e2e!(a_full_channel_is_no_lock_and_idle_tasks_are_folded);
fn a_full_channel_is_no_lock_and_idle_tasks_are_folded() -> Result<()> {
    let go = (go(DEBIAN_GO)?, go_source(), "order 2000");
    let tokio = (tokio_workload(NEWEST_TOKIO)?, tokio_source(), "channel multi_thread 2000");
    for (program, source, arguments) in [go, tokio] {
        let trace = traced(&program, arguments)?;
        assert!(waiting(&waits_at(&trace, "Room", &source, "order sends")?) > FEWEST_WAITING);
        assert!(rows(&trace.fields, "tasks").len() < 400);
    }
    Ok(())
}

e2e!(tokios_locks_agree_with_the_programs_timers);
fn tokios_locks_agree_with_the_programs_timers() -> Result<()> {
    for (version, arguments, kind, marker) in [
        (NEWEST_TOKIO, "mutex multi_thread", "mutex", "quote takes"),
        (NEWEST_TOKIO, "semaphore current_thread", "semaphore", "upload takes"),
        (OLDEST_TOKIO, "rwlock multi_thread", "rwlock:W", "reload takes"),
        (OLDEST_TOKIO, "mutex current_thread", "mutex", "quote takes"),
    ] {
        let lock = checked_lock(&tokio_workload(version)?, arguments)?;
        assert_eq!(lock["type"], kind, "{lock:#}");
        assert_eq!(lock["waiters"][0]["source"], source_line(&tokio_source(), marker)?);
    }
    Ok(())
}

e2e!(the_holder_of_a_tokio_mutex_is_seen_at_its_own_await);
fn the_holder_of_a_tokio_mutex_is_seen_at_its_own_await() -> Result<()> {
    let trace = traced(&tokio_workload(NEWEST_TOKIO)?, "mutex multi_thread")?;
    assert!(waiting(&waits_at(&trace, "Lock", &tokio_source(), "quote takes")?) > FEWEST_WAITING);
    assert!(waiting(&waits_at(&trace, "Timer", &tokio_source(), "quote holds")?) > 0.5);
    Ok(())
}

e2e!(a_blocking_call_is_marked_only_inside_a_poll);
fn a_blocking_call_is_marked_only_inside_a_poll() -> Result<()> {
    for (mode, is_marked) in [("blocking", true), ("offloaded", false)] {
        let trace = traced(&tokio_workload(NEWEST_TOKIO)?, &format!("{mode} multi_thread"))?;
        let is_lookup =
            |(_, site): &(usize, &Value)| site["site"]["function"] == "awaits::legacy_lookup";
        let (site, _) =
            rows(&trace.fields, "sites").iter().enumerate().find(is_lookup).context("no site")?;
        assert_eq!(rows(&trace.fields, "polling_sites").contains(&site.into()), is_marked);
    }
    Ok(())
}

e2e!(tokio_without_symbols_is_a_blind_spot);
fn tokio_without_symbols_is_a_blind_spot() -> Result<()> {
    let folder = temp_dir()?;
    let stripped = folder.path().join("awaits");
    let mut strip = Command::new(needs_program("strip")?);
    strip.arg("-o").arg(&stripped).arg(tokio_workload(NEWEST_TOKIO)?).succeed()?;
    let trace = traced(&stripped, "blocking multi_thread")?;
    let spots = rows(&trace.fields["header"], "blind_spots");
    assert!(
        spots.iter().any(|it| it.as_str().is_some_and(|it| it.contains("async Rust"))),
        "{spots:?}"
    );
    Ok(())
}
