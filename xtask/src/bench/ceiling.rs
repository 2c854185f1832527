//! How near the ceiling of `rperf why`, and its forecasts, come to what is known or measured.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rperf_tests::{DEBIAN_GO, JAVA, Run, Value, checkout, go_program, java_command, workload};

use super::measure::{interleave, median, usage};
use super::table::{Row, Target};
use super::{Bench, command};

pub const PACKAGES: &[&str] =
    &["default-jdk-headless", "g++", "golang-go", "make", "pigz", "sqlite3", "xz-utils", "zstd"];

/// Each kind of lock is tried with three of these shares, and each length of its section.
const PERCENTS: [u32; 5] = [1, 3, 10, 30, 50];
const MICROSECONDS: [u32; 3] = [1, 30, 1000];

const INPUTS: &str = "seq 1500000 | shuf --random-source=<(yes) >numbers; head -c 3M numbers >few
    for n in 1 2 3 4 5; do seq -f \"long f$n%g(long x) { while (x > 9) x = x * x %% 1001; return x; }\" 150 >$n.c; done
    printf 'all: 1.o 2.o 3.o 4.o; cc -O2 -c 5.c\\nCFLAGS = -O2\\n' >Makefile
    sqlite3 db 'create table t(n)' '.import numbers t'";
/// Each has two threads or processes, on however many CPUs.
const JOBS: [&str; 9] = [
    "make -sBj2",
    "xz -2T2 --block-size=256K <few",
    "xz -2T2 --block-size=2M <few",
    "sort --parallel=2 -S 1G numbers",
    "gzip <few | xz -1T1",
    "gzip <numbers | gzip -d",
    "pigz -p2 <numbers",
    "zstd -11T2 -B1M <numbers",
    "sqlite3 db 'pragma threads = 1' 'select n from t order by n limit -1 offset 1499999'",
];

pub fn run(bench: &mut Bench) -> Result<()> {
    known_shares(bench)?;
    against_sleeps(bench)?;
    from_one_cpu(bench)
}

fn why(mut rperf: Command, words: &[OsString]) -> Result<Value> {
    let report = tempfile::NamedTempFile::new()?;
    usage(rperf.args(["--format", "json", "--output"]).arg(report.path()).arg("--").args(words))?;
    Ok(serde_json::from_slice(&std::fs::read(report.path())?)?)
}

fn words(program: &Path, arguments: &str) -> Vec<OsString> {
    [program.into()].into_iter().chain(arguments.split_whitespace().map(Into::into)).collect()
}

fn speedup(report: &Value) -> Result<f64> {
    report["forecast"]["speedup"]["likely"].as_f64().context("no forecast")
}

/// `pairs` are of what was predicted and what is true.
fn record_error(bench: &mut Bench, what: &str, pairs: &[(f64, f64)], most_percent: f64) {
    let measured = median(pairs, |(predicted, truth)| 100.0 * (predicted / truth - 1.0).abs());
    let (peer_name, target) = ("the limit", Target::AtMost(1.0));
    bench.record(Row { what, unit: "%", measured, peer_name, peer: most_percent, target });
}

fn known_shares(bench: &mut Bench) -> Result<()> {
    let native = workload("lock_share")?;
    let go = go_program(DEBIAN_GO, &checkout().join("tests/workloads/go/lock_share.go"), &[])?;
    let java = |kind| -> Result<Vec<OsString>> {
        Ok(java_command(JAVA, &format!("LockShare {kind}"))?.into_iter().map(Into::into).collect())
    };
    let programs = [
        ("ledger_guard", words(&native, "pthread")),
        ("ledger_mutex", words(&native, "std")),
        ("ledger_spinlock", words(&native, "spin")),
        ("post_entry", words(&native, "queue")),
        ("LEDGER", words(&workload("lock_share_in_rust")?, "")),
        ("main.ledger", words(&go, "")),
        ("LockShare.MONITOR", java("monitor")?),
        ("LockShare.LOCK", java("lock")?),
    ];
    let (mut pairs, mut percents) = (Vec::new(), PERCENTS.into_iter().cycle());
    for (name, program) in &programs {
        for (microseconds, percent) in MICROSECONDS.into_iter().zip(&mut percents) {
            let arguments = [2, percent, microseconds].map(|it| OsString::from(it.to_string()));
            let report = why(bench.rperf("why"), &[&program[..], &arguments].concat())?;
            let first = &report["limits"][0];
            let cores = first["max_cores"]["likely"].as_f64().unwrap_or(0.0);
            eprintln!(
                "{name}, {percent}% in {microseconds} us: {} at {cores:.1} cores",
                first["name"]
            );
            let is_right = first["name"].to_string().contains(name);
            pairs.push((if is_right { cores } else { 0.0 }, 100.0 / f64::from(percent)));
        }
    }
    bench.record(Row {
        what: "first limits that are the right one",
        unit: "runs",
        measured: pairs.iter().filter(|(cores, _)| *cores > 0.0).count() as f64,
        peer_name: "all",
        peer: pairs.len() as f64,
        target: Target::AtLeast(1.0),
    });
    record_error(bench, "median error of a ceiling", &pairs, 25.0);

    let report = why(bench.rperf("why"), &words(&native, "none 2 10 30"))?;
    let first = report["limits"][0]["max_cores"]["likely"].as_f64();
    bench.record(Row {
        what: "the ceiling of a program that shares nothing, at least",
        unit: "cores",
        measured: first.or(report["limit_horizon"].as_f64()).context("no horizon")?,
        peer_name: "the limit",
        peer: 64.0,
        target: Target::AtLeast(1.0),
    });
    Ok(())
}

/// Threads that sleep in place of computing behave as if each had a core.
fn against_sleeps(bench: &mut Bench) -> Result<()> {
    let (program, mut pairs) = (workload("lock_share")?, Vec::new());
    for (kind, percent) in
        [("pthread", 2), ("pthread", 10), ("std", 30), ("turns", 5), ("turns", 20)]
    {
        let arguments = |threads: u32| format!("{kind} {threads} {percent} 1000");
        let rounds = |threads| -> Result<f64> {
            let mut sleeping = command(&program, &format!("{} 1", arguments(threads)));
            Ok(usage(sleeping.env("SLEEP", "1"))?.stdout.trim().parse()?)
        };
        let (report, on_two) = (tempfile::NamedTempFile::new()?, rounds(2)?);
        std::fs::write(
            &report,
            why(bench.rperf("why"), &words(&program, &arguments(2)))?.to_string(),
        )?;
        for cores in [8, 16, 64] {
            let mut forecast = bench.rperf(&format!("why report --format json --cores {cores} -i"));
            let pair = (
                speedup(&forecast.arg(report.path()).succeed()?.json()?)?,
                rounds(cores)? / on_two,
            );
            eprintln!(
                "{kind}, {percent}%, {cores} cores: predicted {:.2}, with sleeps {:.2}",
                pair.0, pair.1
            );
            pairs.push(pair);
        }
    }
    record_error(bench, "median error on 8, 16 and 64 cores, against sleeps", &pairs, 20.0);
    Ok(())
}

fn from_one_cpu(bench: &mut Bench) -> Result<()> {
    let (folder, mut pairs) = (tempfile::tempdir()?, Vec::new());
    usage(command("bash", "-ec").arg(INPUTS).current_dir(&folder))?;
    for job in JOBS {
        let on = |cpus: &str| {
            let mut taskset = command("taskset", &format!("-c {cpus}"));
            taskset.current_dir(&folder);
            taskset
        };
        let script = format!("{job} >/dev/null");
        let seconds = |cpus| Ok(usage(on(cpus).args(["sh", "-c", &script]))?.wall_seconds);
        let [on_one, on_two] = interleave(3, [&mut || seconds("0"), &mut || seconds("0,1")])?;
        let measured =
            median(&Vec::from_iter(on_one.iter().zip(&on_two)), |(one, two)| *one / *two);
        let mut rperf = bench.rperf("why --cores 2");
        rperf.current_dir(&folder);
        let predicted =
            speedup(&why(rperf, &["taskset", "-c", "0", "sh", "-c", &script].map(Into::into))?)?;
        eprintln!("{job}: predicted {predicted:.2}, measured {measured:.2}");
        pairs.push((predicted, measured));
    }
    record_error(bench, "median error of the speedup on two CPUs, from one", &pairs, 10.0);
    Ok(())
}
