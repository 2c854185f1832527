//! How much `rperf c2c` slows its target, how its memory grows, and how true its costs are.

use std::process::Command;

use anyhow::{Context, Result};
use rperf_tests::{Run, Workload, temp_dir, workload};

use super::Bench;
use super::measure::{interleave, median, usage};
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = &[];

const SOFTWARE: &str = "c2c --engine software --format json";

pub fn run(bench: &mut Bench) -> Result<()> {
    slowdown(bench)?;
    costs(bench)?;
    memory(bench)
}

/// The workload is uncontended, because a contended one speeds up whenever a thread is held back.
/// It runs for only a second, which is when the watchpoints are at their busiest.
fn slowdown(bench: &mut Bench) -> Result<()> {
    let (program, folder) = (workload("sharing")?, temp_dir()?);
    let round_ns = |command: &mut Command| -> Result<f64> {
        let output = command.args(["padded", "1"]).current_dir(&folder).succeed()?.stderr;
        Ok(1e9 / figure(&output, "rate ")?)
    };
    let [alone, watched, under_perf] = interleave(
        15,
        [
            &mut || round_ns(&mut Command::new(&program)),
            &mut || round_ns(bench.rperf(SOFTWARE).arg("--").arg(&program)),
            &mut || round_ns(bench.perf("record -e cpu-clock --user-regs --").arg(&program)),
        ],
    )?;
    let peers = [
        ("not watched", alone, Target::AtMost(1.02)),
        ("perf record --user-regs", under_perf, Target::None),
    ];
    for (peer_name, peer, target) in peers {
        bench.record(Row {
            what: "c2c, time for a round of the target",
            unit: "ns",
            measured: median(&watched, |ns| *ns),
            peer_name,
            peer: median(&peer, |ns| *ns),
            target,
        });
    }
    Ok(())
}

/// The number after `label` in a workload's output.
fn figure(output: &str, label: &str) -> Result<f64> {
    let found = output.lines().find_map(|line| line.strip_prefix(label));
    Ok(found.with_context(|| format!("the workload printed no {label}"))?.parse()?)
}

/// Each estimate is taken right beside its fix, since a hypervisor may move the CPUs apart.
fn costs(bench: &mut Bench) -> Result<()> {
    let (program, advised) =
        (workload("advice")?, Workload::new("advice")?.flags("-DADVISED").build()?);
    for case in ["spread", "spread-widely", "elements", "sums", "harmless", "spinlock", "library"] {
        let rate =
            |program| figure(&Command::new(program).args([case, "1"]).succeed()?.stderr, "rate ");
        let [estimated, measured] = interleave(
            5,
            [
                &mut || {
                    let mut command = bench.rperf(SOFTWARE);
                    let report =
                        command.arg("--").arg(&program).args([case, "1"]).succeed()?.json()?;
                    let all = report["sampled_ns"].as_f64().context("no CPU time")?;
                    Ok(all / (all - report["findings"][0]["cost_ns"].as_f64().unwrap_or(0.0)))
                },
                &mut || Ok(rate(&advised)? / rate(&program)?),
            ],
        )?;
        bench.record(Row {
            what: &format!("c2c, gain from the estimated cost of {case}"),
            unit: "x",
            measured: median(&estimated, |gain| *gain),
            peer_name: "measured with the advice",
            peer: median(&measured, |gain| *gain),
            target: Target::Between(0.5, 2.0),
        });
    }
    Ok(())
}

/// Nearly every sample falls on a new line, so both runs fill the tables.
fn memory(bench: &mut Bench) -> Result<()> {
    let program = workload("sharing")?;
    let peak = |seconds| {
        let mut command = bench.rperf(&format!("{SOFTWARE} -F 25000 --"));
        usage(command.arg(&program).args(["scattered", seconds])).map(|run| run.peak_rss_mb)
    };
    let (short, long) = (peak("4")?, peak("40")?);
    bench.record(Row {
        what: "c2c, peak memory over 40 s of scattered accesses",
        unit: "MB",
        measured: long,
        peer_name: "over 4 s",
        peer: short,
        target: Target::AtMost(1.5),
    });
    Ok(())
}
