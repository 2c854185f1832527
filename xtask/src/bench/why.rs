//! What `rperf why` costs its target, and itself.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rperf_tests::{Value, workload};

use super::Bench;
use super::cases;
use super::lock::attached;
use super::measure::{interleave, median, usage};
use super::memcached::{MOSTLY_READS, Memcached};
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = &["g++", "libevent-2.1-7", "libsasl2-2"];

const LOAD_TIME: Duration = Duration::from_secs(3);

pub fn run(bench: &mut Bench) -> Result<()> {
    for (what, program, rounds, most) in [
        ("a busy target under why", cases::build("scales_well", "")?, 41, 1.03),
        ("many_switches under why", workload("many_switches")?, 11, 1.3),
    ] {
        let mut watched = || {
            let stdout = usage(bench.rperf("why --format json --").arg(&program))?.stdout;
            let report: Value = serde_json::from_str(&stdout[stdout.find('{').unwrap_or(0)..])?;
            Ok(report["duration_ns"].as_f64().context("no duration")? / 1e9)
        };
        let mut alone = || Ok(usage(&mut Command::new(&program))?.wall_seconds);
        let [measured, peer] =
            interleave(rounds, [&mut watched, &mut alone])?.map(|runs| median(&runs, |it| *it));
        bench.record(Row {
            what,
            unit: "s",
            measured,
            peer_name: "alone",
            peer,
            target: Target::AtMost(most),
        });
    }
    throughput(bench)?;
    memory_and_delay(bench)
}

fn throughput(bench: &mut Bench) -> Result<()> {
    let server = Memcached::start()?;
    let mut watched = || {
        let rperf = attached(bench.rperf(&format!("why -p {}", server.pid())))?;
        let rate = server.load(MOSTLY_READS, LOAD_TIME);
        rperf.signal(libc::SIGINT)?;
        rperf.finish()?.succeeded().and(rate)
    };
    let [measured, peer] =
        interleave(15, [&mut watched, &mut || server.load(MOSTLY_READS, LOAD_TIME)])?
            .map(|runs| median(&runs, |rate| rate / 1e3));
    let what = "memcached's throughput under why";
    bench.record(Row {
        what,
        unit: "k/s",
        measured,
        peer_name: "alone",
        peer,
        target: Target::AtLeast(0.95),
    });
    Ok(())
}

fn memory_and_delay(bench: &mut Bench) -> Result<()> {
    let run = |seconds: u32| {
        usage(
            bench
                .rperf("why --")
                .arg(workload("causes")?)
                .arg("lender")
                .arg(format!("{seconds}000")),
        )
    };
    let (long, short) = (run(40)?, run(4)?);
    bench.record(Row {
        what: "why for 40 s, peak resident",
        unit: "MB",
        measured: long.peak_rss_mb,
        peer_name: "a tenth as long",
        peer: short.peak_rss_mb,
        target: Target::AtMost(1.25),
    });
    bench.record(Row {
        what: "why for 40 s, time to attach and to report",
        unit: "s",
        measured: long.wall_seconds - 40.0,
        peer_name: "the limit",
        peer: 2.0,
        target: Target::AtMost(1.0),
    });
    Ok(())
}
