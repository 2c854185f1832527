//! How much slower Go and Python programs run while their locks are watched.

use std::process::Command;

use anyhow::Result;
use rperf_tests::{DEBIAN_GO, DEBIAN_PYTHON, go_workload, printed_figure, python_workload};

use super::Bench;
use super::measure::{interleave, usage};
use super::table::Target;

pub const PACKAGES: &[&str] = &["golang-go", "python3"];

const ROUNDS: usize = 7;

pub fn run(bench: &mut Bench) -> Result<()> {
    let go = go_workload(DEBIAN_GO, &["-ldflags=-s -w"])?.display().to_string();
    for (what, mode, most) in [
        ("lock on Go, one sync.Mutex", "mutex", 1.05),
        ("lock on Go, millions of contended locks a second", "storm", 1.1),
    ] {
        slowdown(bench, (what, "lock --"), &[go.clone(), mode.into()], most)?;
    }
    for (what, mode) in
        [("lock on Python, the GIL", "gil"), ("lock on Python, one threading.Lock", "lock")]
    {
        slowdown(bench, (what, "lock --"), &python_workload(DEBIAN_PYTHON, mode)?, 1.05)?;
    }
    Ok(())
}

/// By the workload's own clock, which leaves out rperf's start and its report.
pub fn slowdown(
    bench: &mut Bench,
    (what, command): (&str, &str),
    workload: &[String],
    most: f64,
) -> Result<()> {
    let elapsed_ms =
        |command: &mut Command| Ok(printed_figure(&usage(command)?.stderr, "elapsed")? / 1e6);
    let mut watched = || elapsed_ms(bench.rperf(command).args(workload));
    let mut alone = || elapsed_ms(Command::new(&workload[0]).args(&workload[1..]));
    let [watched, alone] = interleave(ROUNDS, [&mut watched, &mut alone])?;
    bench.record_pairs(what, [&watched, &alone], Target::AtMost(most));
    Ok(())
}
