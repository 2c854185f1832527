//! How much slower a Java program runs while its locks are watched.

use std::process::Command;

use anyhow::Result;
use rperf_tests::{JAVA, java_command};

use super::Bench;
use super::measure::{interleave, median, usage};
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = &["default-jdk-headless"];

const ROUNDS: usize = 7;

pub fn run(bench: &mut Bench) -> Result<()> {
    for (what, mode) in
        [("lock on Java, one ReentrantLock", "lock"), ("lock on Java, one monitor", "monitor")]
    {
        let workload = java_command(JAVA, &format!("JavaLocks {mode} timed"))?;
        // By the workload's own clock, which leaves out rperf's start and its report.
        let elapsed_ms = |command: &mut Command| {
            Ok(usage(command)?.stdout.lines().next().unwrap_or_default().parse::<f64>()? / 1e6)
        };
        let mut watched = || elapsed_ms(bench.rperf("lock --").args(&workload));
        let mut alone = || elapsed_ms(Command::new(&workload[0]).args(&workload[1..]));
        let [measured, peer] =
            interleave(ROUNDS, [&mut watched, &mut alone])?.map(|runs| median(&runs, |ms| *ms));
        let target = Target::AtMost(1.05);
        bench.record(Row { what, unit: "ms", measured, peer_name: "without rperf", peer, target });
    }
    Ok(())
}
