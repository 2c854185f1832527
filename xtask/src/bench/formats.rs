//! Each command's start, and each format of each report: at a usual size, and at ten times that.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rperf_tests::{Value, fixture, temp_dir};

use super::measure::{interleave, median, usage};
use super::table::{Row, Target};
use super::{Bench, trace};

pub const PACKAGES: &[&str] = &[];

const ROUNDS: usize = 3;
/// Ten seconds at the rate up to which a schedule is whole.
const USUAL_EVENTS: usize = 330_000;
const STACKS: &str = "table json csv html folded pprof";
const PLAIN: &str = "table json csv html";
const TIMELINES: &str = "table json csv html folded pprof perfetto";

/// A saved report, its formats, its longest list and a usual length of that.
const REPORTS: [(&str, &str, &str, usize); 6] = [
    ("why-1", STACKS, "/causes/0/culprits", 200),
    ("latency-1", STACKS, "/causes", 100),
    ("lock-1", STACKS, "/locks", 100),
    ("c2c-1", STACKS, "/lines", 100),
    ("stat-1", PLAIN, "/events", 100),
    ("numa-1", PLAIN, "/threads", 100),
];

pub fn run(bench: &mut Bench) -> Result<()> {
    starts(bench)?;
    let folder = temp_dir()?;
    let files = ["usual", "large"].map(|name| folder.path().join(name));
    let [usual, large] = files.each_ref().map(|file| file.as_path());
    for (name, formats, list, length) in REPORTS {
        lengthen(name, list, length, usual)?;
        lengthen(name, list, 10 * length, large)?;
        for format in formats.split(' ') {
            compare(bench, name, &format!("report --format {format}"), [usual, large])?;
        }
        compare(bench, name, "diff FILE", [usual, large])?;
    }
    let traces = [("why", "go_short_waits"), ("why", "java_token"), ("latency", "redis_fork")];
    for (command, name) in traces {
        trace::repeat(name, USUAL_EVENTS, usual)?;
        trace::repeat(name, 10 * USUAL_EVENTS, large)?;
        for format in TIMELINES.split(' ') {
            let arguments = format!("{command} report --format {format} -i");
            compare(bench, name, &arguments, [usual, large])?;
        }
    }
    Ok(())
}

/// What each command takes for a target that does nothing.
fn starts(bench: &mut Bench) -> Result<()> {
    for command in ["why", "latency", "lock", "c2c", "stat", "scale"] {
        let [ours, perfs] = interleave(
            ROUNDS,
            [&mut || usage(&mut bench.rperf(&format!("{command} -- true"))), &mut || {
                usage(&mut bench.perf("record -q -N -g -e cpu-clock -o /dev/null -- true"))
            }],
        )?;
        bench.record(Row {
            what: &format!("{command} -- true"),
            unit: "ms",
            measured: median(&ours, |run| run.wall_seconds * 1e3),
            peer_name: "perf record",
            peer: median(&perfs, |run| run.wall_seconds * 1e3),
            target: Target::None,
        });
    }
    Ok(())
}

/// The file follows `arguments`, and also takes the place of the word `FILE`.
fn compare(bench: &mut Bench, name: &str, arguments: &str, files: [&Path; 2]) -> Result<()> {
    let milliseconds = |file: &Path| {
        let mut command = bench.rperf(&arguments.replace("FILE", &file.to_string_lossy()));
        Ok(usage(command.arg(file).args(["--output", "/dev/null"]))?.wall_seconds * 1e3)
    };
    let [usual, large] =
        interleave(ROUNDS, [&mut || milliseconds(files[0]), &mut || milliseconds(files[1])])?;
    bench.record(Row {
        what: &format!("{arguments} {name}, ten times the size"),
        unit: "ms",
        measured: median(&large, |it| *it),
        peer_name: "the usual size",
        peer: median(&usual, |it| *it),
        target: Target::AtMost(12.0),
    });
    Ok(())
}

/// Saves a report in which one list has `length` unlike copies of its first entry.
fn lengthen(name: &str, list: &str, length: usize, to: &Path) -> Result<()> {
    let mut report: Value =
        serde_json::from_slice(&fs::read(fixture(&format!("saved/{name}.json")))?)?;
    let list = report.pointer_mut(list).context("the report lacks its list")?;
    let copy = |index| {
        let mut copy = list[0].clone();
        rename(&mut copy, index);
        copy
    };
    *list = (0..length).map(copy).collect();
    Ok(fs::write(to, report.to_string())?)
}

fn rename(entry: &mut Value, index: usize) {
    match entry {
        Value::Array(items) => items.iter_mut().for_each(|item| rename(item, index)),
        Value::Object(fields) => {
            for (key, value) in fields {
                match (key.as_str(), value) {
                    ("name" | "function", Value::String(name)) => *name = format!("n{index}{name}"),
                    (_, value) => rename(value, index),
                }
            }
        }
        _ => {}
    }
}
