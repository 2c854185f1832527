//! Locks that a program has built from other things, and the idle waits that look like them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use rperf_tests::*;

use super::is_in;
use crate::lock::{report_of, rows, total};

/// Checks that the workload's one lock comes first, with the time that it measured itself.
fn first_row(mode: &str, file: &str) -> Result<Value> {
    needs_root()?;
    let mut command = rperf("lock --user --format json --");
    let run = command.arg(workload("signals")?).args([mode, file]).succeed()?;
    let own_clock: f64 = run.stderr.split_whitespace().last().context("no clock")?.parse()?;
    let report = run.json()?;
    let (lock, function) = (&report["locks"][0], format!("use_resource_{mode}"));
    let in_function =
        |site: &Value| rows(site, "stack").iter().any(|frame| *frame == function.as_str());
    assert!(in_function(&lock["waiters"][0]) && in_function(&lock["holders"][0]), "{report:#}");
    assert!((total(lock) as f64 / own_clock - 1.0).abs() < 0.25, "{own_clock} in {report:#}");
    Ok(lock.clone())
}

e2e!(a_wait_for_a_turn_is_a_lock_whatever_it_is_built_from);
fn a_wait_for_a_turn_is_a_lock_whatever_it_is_built_from() -> Result<()> {
    for (mode, kind) in [
        ("semaphore", "semaphore"),
        ("condvar", "condvar"),
        ("broadcast", "condvar"),
        ("tickets", "condvar"),
        ("futex", "futex"),
    ] {
        assert_eq!(first_row(mode, "/dev/null")?["type"], kind, "{mode}");
    }
    Ok(())
}

e2e!(a_file_lock_is_named_after_its_file, HOST | LINUX_6_1);
fn a_file_lock_is_named_after_its_file() -> Result<()> {
    let folder = temp_dir()?;
    let file = folder.path().join("index").display().to_string();
    for mode in ["whole_file", "range"] {
        let lock = first_row(mode, &file)?;
        assert_eq!(lock["type"], "file");
        // Under emulation, the workload may have closed its file before rperf can look.
        assert!(lock["name"] == file || in_guest(), "{lock:#}");
    }
    Ok(())
}

e2e!(waits_for_work_are_idle_and_show_their_waker);
fn waits_for_work_are_idle_and_show_their_waker() -> Result<()> {
    for mode in ["pipeline", "barrier", "relay", "followers", "tasks"] {
        let report = report_of("--user", &workload("signals")?, mode)?;
        let is_own_guard = |lock: &Value| lock["name"] == "guard";
        assert!(rows(&report, "locks").iter().all(is_own_guard), "{mode}: {report:#}");
        assert!(rows(&report, "idle").iter().any(|row| row["type"] != "join"), "{report:#}");
        if mode == "pipeline" {
            let is_fed = |row: &Value| {
                is_in(&row["waiters"][0], "consume") && is_in(&row["holders"][0], "produce")
            };
            assert!(rows(&report, "idle").iter().any(is_fed), "{report:#}");
        }
    }
    Ok(())
}

e2e!(why_tells_turns_from_idle_waits_as_lock_does);
fn why_tells_turns_from_idle_waits_as_lock_does() -> Result<()> {
    needs_root()?;
    let turns = ["semaphore", "broadcast", "tickets"].map(|mode| (mode, true));
    let idle = ["pipeline", "barrier", "relay", "followers", "tasks"].map(|mode| (mode, false));
    for (mode, is_lock) in turns.into_iter().chain(idle) {
        let report = rperf("why --format json --").arg(workload("signals")?).arg(mode).succeed()?;
        let report = report.json()?["lock"].take();
        assert_eq!(built_lock(&report).is_some(), is_lock, "{mode}: {report:#}");
    }
    Ok(())
}

/// The row of a lock that is built from another primitive, which says why it is one.
fn built_lock(report: &Value) -> Option<&Value> {
    rows(report, "locks").iter().find(|lock| lock["evidence"].to_string().contains("take turns"))
}

/// A pool of connections as r2d2 builds it.
#[derive(Default)]
struct Pool {
    lent: parking_lot::Mutex<u32>,
    returned: parking_lot::Condvar,
}

impl Pool {
    #[inline(never)]
    fn borrow_connection(&self) {
        let mut lent = self.lent.lock();
        while *lent == 2 {
            self.returned.wait(&mut lent);
        }
        *lent += 1;
    }

    #[inline(never)]
    fn return_connection(&self) {
        let mut lent = self.lent.lock();
        *lent -= 1;
        self.returned.notify_one();
    }
}

e2e!(a_pool_of_connections_that_is_too_small_is_a_lock);
fn a_pool_of_connections_that_is_too_small_is_a_lock() -> Result<()> {
    needs_root()?;
    let (pool, is_over) = (Pool::default(), AtomicBool::new(false));
    let query = || {
        while !is_over.load(Ordering::Relaxed) {
            pool.borrow_connection();
            sleep(Duration::from_millis(5));
            pool.return_connection();
            sleep(Duration::from_millis(1));
        }
    };
    let watch = |command: &str| {
        let mut command = rperf(&format!("{command} --format json -d 1500ms -p"));
        command.arg(std::process::id().to_string()).succeed()?.json()
    };
    let (lock, why) = std::thread::scope(|scope| {
        (0..6).for_each(|_| _ = scope.spawn(query));
        let reports = (watch("lock --user"), watch("why"));
        is_over.store(true, Ordering::Relaxed);
        reports
    });
    for report in [lock?, why?["lock"].take()] {
        let waiter = built_lock(&report).map(|lock| &lock["waiters"][0]);
        assert!(waiter.is_some_and(|site| is_in(site, "borrow_connection")), "{report:#}");
    }
    Ok(())
}

e2e!(a_rayon_pool_with_little_work_has_no_lock);
fn a_rayon_pool_with_little_work_has_no_lock() -> Result<()> {
    needs_root()?;
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(4).build()?;
    let mut command = rperf("lock --user --format json -d 700ms -p");
    let watching = command.arg(std::process::id().to_string()).start()?;
    let nap = || sleep(Duration::from_millis(5));
    wait_until("the report", || {
        pool.join(nap, || rayon_core::join(nap, nap));
        Ok(watching.status()?.is_some())
    })?;
    let report = watching.finish()?.succeeded()?.json()?;
    // Its sleep is guarded by real mutexes.
    assert!(rows(&report, "locks").iter().all(|lock| lock["type"] == "mutex"), "{report:#}");
    assert!(rows(&report, "idle").iter().any(|row| row["type"] == "pool"), "{report:#}");
    Ok(())
}

e2e!(a_tokio_pool_with_little_work_has_no_lock);
fn a_tokio_pool_with_little_work_has_no_lock() -> Result<()> {
    needs_root()?;
    let pool =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build()?;
    for milliseconds in 3..11 {
        pool.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(milliseconds)).await;
                tokio::spawn(tokio::task::yield_now());
            }
        });
    }
    let mut command = rperf("lock --user --format json -d 700ms -p");
    let report = command.arg(std::process::id().to_string()).succeed()?.json()?;
    // Its sleep is guarded by real mutexes.
    assert!(rows(&report, "locks").iter().all(|lock| lock["type"] == "mutex"), "{report:#}");
    assert!(!rows(&report, "idle").is_empty(), "{report:#}");

    Ok(())
}
