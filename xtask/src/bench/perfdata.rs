//! The speed of reading a large `perf.data`.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rperf_tests::perf_data::{Format, source, write_contended};
use rperf_tests::temp_dir;

use super::Bench;
use super::measure::{Usage, interleave, median, usage};
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = &[];

const SAMPLES: u64 = 2_000_000;
const LINES: u64 = 1024;

pub fn run(bench: &mut Bench) -> Result<()> {
    let folder = temp_dir()?;
    let (file, tenfold) = (folder.path().join("perf.data"), folder.path().join("tenfold.data"));
    write_contended(&file, Format::Plain, SAMPLES, LINES, source::INTEL)?;
    write_contended(&tenfold, Format::Plain, 10 * SAMPLES, LINES, source::INTEL)?;
    let report = |mut command: Command, file: &Path| {
        let usage = usage(command.arg(file))?;
        ensure!(usage.stdout.contains("0x5600000"), "no line was reported: {}", usage.stderr);
        Ok(Usage { stdout: String::new(), ..usage })
    };
    // By default perf prints nearly every line of this file, and rperf only the worst.
    let arguments = "c2c report --stdio --show-all -i";
    let [ours, perfs, longer] = interleave(
        5,
        [
            &mut || report(bench.rperf(arguments), &file),
            &mut || report(bench.perf(arguments), &file),
            &mut || report(bench.rperf(arguments), &tenfold),
        ],
    )?;
    let seconds = |runs: &[Usage]| median(runs, |run| run.wall_seconds);
    let megabytes = |runs: &[Usage]| median(runs, |run| run.peak_rss_mb);
    let (perf, fewer) = ("perf c2c report --stdio", "rperf on 2 million");
    for (what, unit, measured, peer_name, peer, target) in [
        (
            "c2c report, 2 million samples, wall time",
            "s",
            seconds(&ours),
            perf,
            seconds(&perfs),
            Target::AtMost(0.125),
        ),
        (
            "c2c report, 2 million samples, peak memory",
            "MB",
            megabytes(&ours),
            perf,
            megabytes(&perfs),
            Target::AtMost(1.0),
        ),
        (
            "c2c report, 20 million samples, wall time",
            "s",
            seconds(&longer),
            fewer,
            seconds(&ours),
            Target::AtMost(12.0),
        ),
        (
            "c2c report, 20 million samples, peak memory",
            "MB",
            megabytes(&longer),
            fewer,
            megabytes(&ours),
            Target::None,
        ),
    ] {
        bench.record(Row { what, unit, measured, peer_name, peer, target });
    }
    Ok(())
}
