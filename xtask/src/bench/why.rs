//! What `rperf why` costs its target, and itself.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rperf_tests::{Value, Workload, printed_figure, workload};

use super::Bench;
use super::cases;
use super::lock::attached;
use super::measure::{Usage, interleave, usage};
use super::memcached::{MOSTLY_READS, Memcached};
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = &["g++", "libevent-2.1-7", "libopenblas-dev", "libsasl2-2"];

const LOAD_TIME: Duration = Duration::from_secs(3);

/// The kinds of `storms.c`, and whether each switches threads.
const STORMS: [(&str, bool); 7] = [
    ("getppid", false),
    ("wake", false),
    ("wait", false),
    ("yield", false),
    ("mmap", false),
    ("pipe", true),
    ("thread", true),
];

pub fn run(bench: &mut Bench) -> Result<()> {
    STORMS.into_iter().try_for_each(|(kind, switches)| storm(bench, kind, switches))?;
    for (what, program, rounds, most) in [
        ("a busy target under why", cases::build("scales_well", "")?, 41, 1.02),
        ("OpenBLAS under why", Workload::new("bench/solve")?.build()?, 11, 1.1),
    ] {
        let mut watched = || {
            let stdout = usage(bench.rperf("why --format json --").arg(&program))?.stdout;
            let report: Value = serde_json::from_str(&stdout[stdout.find('{').unwrap_or(0)..])?;
            Ok(report["duration_ns"].as_f64().context("no duration")? / 1e9)
        };
        let mut alone = || Ok(usage(&mut Command::new(&program))?.wall_seconds);
        let [watched, alone] = interleave(rounds, [&mut watched, &mut alone])?;
        bench.record_pairs(what, [&watched, &alone], Target::AtMost(most));
    }
    switches(bench)?;
    strings(bench)?;
    throughput(bench)?;
    memory_and_delay(bench)
}

/// Watchpoints and counters cost a thread time whenever it is switched in or out.
fn switches(bench: &mut Bench) -> Result<()> {
    let program = workload("many_switches")?;
    let seconds = |command: &mut Command| printed_figure(&usage(command)?.stderr, "seconds");
    for command in ["why", "c2c --engine software", "lock"] {
        let mut watched = || seconds(bench.rperf(command).arg("--").arg(&program));
        let [watched, alone] =
            interleave(7, [&mut watched, &mut || seconds(&mut Command::new(&program))])?;
        bench.record_pairs(
            &format!("many_switches under {command}"),
            [&watched, &alone],
            Target::AtMost(1.25),
        );
    }
    Ok(())
}

/// Watchpoints slow the instructions that copy and clear memory.
fn strings(bench: &mut Bench) -> Result<()> {
    let program = workload("copying")?;
    for filler in ["user", "kernel"] {
        let seconds =
            |command: &mut Command| printed_figure(&usage(command.arg(filler))?.stderr, "seconds");
        let mut watched = || seconds(bench.rperf("why --").arg(&program));
        let [watched, alone] =
            interleave(7, [&mut watched, &mut || seconds(&mut Command::new(&program))])?;
        let what = format!("filling memory in {filler} mode, under why");
        bench.record_pairs(&what, [&watched, &alone], Target::AtMost(1.15));
    }
    Ok(())
}

fn storm(bench: &mut Bench, kind: &str, switches: bool) -> Result<()> {
    let program = workload("storms")?;
    let time_of_a_step = |command: &mut Command| -> Result<f64> {
        let Usage { stdout, stderr, .. } = usage(command.arg(kind))?;
        let steps = stdout.lines().chain(stderr.lines()).find_map(|line| line.parse::<f64>().ok());
        Ok(1.0 / steps.context("the storm printed no count")?)
    };
    let [as_target, alone, as_bystander] = interleave(
        7,
        [
            &mut || time_of_a_step(bench.rperf("why --").arg(&program)),
            &mut || time_of_a_step(&mut Command::new(&program)),
            &mut || {
                let rperf = attached(bench.rperf("why"))?;
                let time = time_of_a_step(&mut Command::new(&program));
                rperf.finish()?.succeeded().and(time)
            },
        ],
    )?;
    let what = format!("the {kind} storm under why");
    bench.record_pairs(&what, [&as_target, &alone], Target::AtMost(1.15));
    let what = format!("the {kind} storm, while why watches another");
    let target = if switches { Target::None } else { Target::AtMost(1.05) };
    bench.record_pairs(&what, [&as_bystander, &alone], target);
    Ok(())
}

fn throughput(bench: &mut Bench) -> Result<()> {
    let server = Memcached::start()?;
    let mut watched = || {
        let rperf = attached(bench.rperf(&format!("why -p {}", server.pid())))?;
        let rate = server.load(MOSTLY_READS, LOAD_TIME);
        rperf.signal(libc::SIGINT)?;
        rperf.finish()?.succeeded().and(rate)
    };
    let [watched, alone] =
        interleave(15, [&mut watched, &mut || server.load(MOSTLY_READS, LOAD_TIME)])?;
    let what = "memcached's throughput under why";
    bench.record_pairs(what, [&watched, &alone], Target::AtLeast(0.97));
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
    let delays =
        [("a long run", long.wall_seconds - 40.0), ("a short run", short.wall_seconds - 4.0)];
    for (run, measured) in delays {
        bench.record(Row {
            what: &format!("why, time to attach to {run} and to report"),
            unit: "s",
            measured,
            peer_name: "the limit",
            peer: 0.3,
            target: Target::AtMost(1.0),
        });
    }
    Ok(())
}
