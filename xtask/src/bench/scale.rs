//! The speedups of `rperf scale`, beside those of plain timing.

use anyhow::{Context, Result};
use rperf_tests::{Value, workload};

use super::measure::{interleave, median, usage};
use super::table::{Row, Target};
use super::{Bench, command};

pub const PACKAGES: &[&str] = &[];

/// Each workload with its arguments.
const CASES: [(&str, &str); 3] =
    [("scaling", "even"), ("scaling", "serial"), ("scaling", "shared")];

pub fn run(bench: &mut Bench) -> Result<()> {
    for (name, arguments) in CASES {
        let program = workload(name)?;
        let ours = || {
            let mut scale = bench.rperf("scale --cpus 1,2 -r 1 -w 0 --no-why --format json --");
            let run = usage(scale.arg(&program).args(arguments.split_whitespace()))?;
            anyhow::Ok(serde_json::from_str::<Value>(&run.stdout)?["points"].take())
        };
        let points = ours()?;
        let seconds = |point: usize| {
            let cpus = points[point]["cpu_ids"].to_string();
            let mut taskset = command("taskset", &format!("-c {}", cpus.trim_matches(['[', ']'])));
            anyhow::Ok(
                usage(taskset.arg(&program).args(arguments.split_whitespace()))?.wall_seconds,
            )
        };
        let [scaled, timed] = interleave(
            7,
            [&mut || ours()?[1]["speedup"].as_f64().context("no speedup"), &mut || {
                Ok(seconds(0)? / seconds(1)?)
            }],
        )?;
        bench.record(Row {
            what: &format!("scale, speedup of {name} {arguments} on 2 CPUs"),
            unit: "x",
            measured: median(&scaled, |speedup| *speedup),
            peer_name: "taskset and a clock",
            peer: median(&timed, |speedup| *speedup),
            target: Target::Between(0.9, 1.1),
        });
    }
    Ok(())
}
