//! What other profilers name first on a case, and for how long the case runs under them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rperf_tests::{Run, printed_figure, temp_dir};

use super::cases::{self, Case, Program};
use super::measure::{median, usage};
use super::{Bench, command};

const ROUNDS: usize = 3;
/// Each run is one experiment.
const COZ_RUNS: usize = 5;

pub struct Answer {
    pub first: String,
    /// The median over runs that each have one without a profiler beside them.
    pub slowdown: f64,
}

/// Runs the program under `profiler` in `folder`. A shell times it, which leaves out the profiler's
/// start and end, as rperf's own figure does. Returns the slowdown and what the profiler said.
fn timed(mut profiler: Command, program: &Program, folder: &Path) -> Result<(f64, String)> {
    profiler.args(["bash", "-c", r#"TIMEFORMAT='wall %R'; time "$@""#, "bash"]);
    let said = usage(profiler.args(&program.words).current_dir(folder))?.stderr;
    Ok((printed_figure(&said, "wall")? / usage(&mut program.command())?.wall_seconds, said))
}

pub fn perf_record(bench: &Bench, program: &Program) -> Result<Answer> {
    let folder = temp_dir()?;
    let record = |_| timed(bench.perf("record -q -N -g -e cpu-clock --"), program, folder.path());
    let runs = (0..ROUNDS).map(record).collect::<Result<Vec<_>>>()?;
    let first = hottest_function(bench, &folder.path().join("perf.data"))?;
    Ok(Answer { first, slowdown: median(&runs, |run| run.0) })
}

/// The first row of `perf report`.
pub fn hottest_function(bench: &Bench, recording: &Path) -> Result<String> {
    let mut report = bench.perf("report -q --stdio --no-children -g none --sort symbol -i");
    let rows = report.arg(recording).succeed()?.stdout;
    // Further columns follow the symbol, after two spaces.
    let first = rows.lines().find_map(|row| row.split_once("] ")?.1.split("  ").next());
    let first = first.context("no samples")?;
    Ok(if first.starts_with("0x") { "an address" } else { first }.into())
}

/// The first row of `perf sched latency`, without its id.
pub fn most_delayed_thread(bench: &Bench, recording: &Path) -> Result<String> {
    let rows = bench.perf("sched latency -i").arg(recording).succeed()?.stdout;
    let mut threads = rows.lines().filter_map(|row| row.split_once('|')?.0.rsplit_once(':'));
    Ok(threads.next().map_or("nothing", |(name, _)| name.trim()).into())
}

pub fn perf_lock(bench: &Bench, program: &Program) -> Result<Answer> {
    let folder = temp_dir()?;
    let watch = |_| timed(bench.perf("lock contention -b -x ; -E 1 --"), program, folder.path());
    let runs = (0..ROUNDS).map(watch).collect::<Result<Vec<_>>>()?;
    let mut rows = runs[0].1.lines().filter(|row| !row.starts_with('#'));
    let caller = rows.find_map(|row| row.split(';').nth(5)?.trim().split('+').next());
    Ok(Answer { first: caller.unwrap_or("nothing").into(), slowdown: median(&runs, |run| run.0) })
}

/// The line whose virtual speedup by half gave the shortest run. Coz reads only old DWARF.
pub fn coz(case: &Case) -> Result<Answer> {
    let (program, folder) = (cases::build(case.name, "-gdwarf-3")?, temp_dir()?);
    let mut coz = command("timeout", "60 coz run --end-to-end --fixed-speedup 50 ---");
    coz.arg(&program).current_dir(&folder);
    let pair = |_| Ok(usage(&mut coz).and(usage(&mut Command::new(&program)))?.wall_seconds);
    let alone = (0..COZ_RUNS).map(pair).collect::<Result<Vec<_>>>()?;
    let profile = fs::read_to_string(folder.path().join("profile.coz"))?;
    let (mut experiments, mut runs) = (BTreeMap::<&str, Vec<f64>>::new(), Vec::new());
    for record in profile.lines() {
        let field = |key: &str| record.split('\t').find_map(|field| field.strip_prefix(key));
        if let Some((line, duration)) = field("selected=").zip(field("duration=")) {
            let line = line.rsplit('/').next().unwrap_or(line);
            experiments.entry(line).or_default().push(duration.parse()?);
        } else if let Some(time) = field("time=").filter(|_| record.starts_with("runtime")) {
            runs.push(time.parse::<f64>()? / 1e9);
        }
    }
    let lines = experiments.iter().map(|(line, durations)| (median(durations, |it| *it), *line));
    let first = lines.min_by(|a, b| a.0.total_cmp(&b.0)).map_or("nothing", |(_, line)| line);
    anyhow::ensure!(!runs.is_empty(), "coz recorded no run");
    let pairs = Vec::from_iter(runs.iter().zip(&alone));
    Ok(Answer { first: first.into(), slowdown: median(&pairs, |(run, alone)| *run / *alone) })
}
