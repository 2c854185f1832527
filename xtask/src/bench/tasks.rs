//! How much slower busy goroutines and tokio tasks run under `why`, alone and among idle ones.

use anyhow::Result;
use rperf_tests::{DEBIAN_GO, NEWEST_TOKIO, checkout, go_program, tokio_workload};

use super::Bench;
use super::runtimes::slowdown;

pub const PACKAGES: &[&str] = &["golang-go"];

pub fn run(bench: &mut Bench) -> Result<()> {
    let go = go_program(DEBIAN_GO, &checkout().join("tests/workloads/go/tasks.go"), &[])?;
    let tokio = tokio_workload(NEWEST_TOKIO)?;
    for (what, program, arguments) in [
        ("why on Go, 6 busy goroutines", &go, "count"),
        ("why on Go, and 100,000 idle ones", &go, "count 100000"),
        ("why on tokio, 6 busy tasks", &tokio, "busy multi_thread"),
        ("why on tokio, and 100,000 idle ones", &tokio, "busy multi_thread 100000"),
    ] {
        let mut workload = vec![program.display().to_string()];
        workload.extend(arguments.split(' ').map(String::from));
        slowdown(bench, (what, "why --"), &workload, 1.05)?;
    }
    Ok(())
}
