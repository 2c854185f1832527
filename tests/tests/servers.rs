//! Real servers under load, beside their own instruments.

mod postgres;
mod rocksdb;

use rperf_tests::*;

use crate::lock::{number, rows, total};

/// The average number of threads that were waiting for `lock`.
fn waiting(lock: &Value, report: &Value) -> f64 {
    (total(lock) + number(&lock["open"]["wait_ns"])) as f64 / number(&report["duration_ns"]) as f64
}

fn assert_near(measured: f64, oracle: f64, report: &Value) {
    assert!((measured / oracle - 1.0).abs() < 0.25, "{measured} against {oracle}: {report:#}");
}

/// A server's timers may meet on a lock for some microseconds.
fn assert_at_rest(report: &Value) {
    assert!(rows(report, "locks").iter().all(|lock| waiting(lock, report) < 0.01), "{report:#}");
    assert_eq!(report["deadlocks"], json!([]));
}
