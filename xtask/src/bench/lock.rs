//! What watching the kernel's locks costs, beside perf and bpftrace.

use std::process::Command;

use anyhow::{Context, Result};
use rperf_tests::{Finished, Run, Running, workload};

use super::Bench;
use super::measure::{BpfStatistics, interleave, median, usage};
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = &["bpftrace"];

/// Arguments of `spin_storm`. A bare eventfd's lock is held so briefly that some CPUs seldom meet
/// on it, and the stacks of the budget are then a large part of the cost.
const STORM: &str = "1.5 1 8";
const BARE: &str = "3";

/// A command for a tool to run: it says when the tool measures, and ends with its input.
const UNTIL_TOLD: [&str; 4] = ["--", "sh", "-c", "echo attached >&2; exec cat"];

/// A histogram for each lock and stack.
const BPFTRACE_SCRIPT: &str = r#"
tracepoint:lock:contention_begin { @since[tid] = nsecs; }
tracepoint:lock:contention_end /@since[tid]/ {
    @ns[args->lock_addr, kstack(12)] = hist(nsecs - @since[tid]); @waits = count(); delete(@since[tid]);
}
interval:ms:100 /!@said/ { @said = 1; printf("attached\n"); }"#;

pub fn attached(mut tool: Command) -> Result<Running> {
    let running = tool.args(UNTIL_TOLD).start()?;
    running.wait_for("attached")?;
    Ok(running)
}

/// BPF run time for each wait that `tool` counts in a storm.
fn cost_of_a_wait(
    statistics: &BpfStatistics,
    storm: &str,
    tool: Running,
    stop: fn(Running) -> Result<u64>,
) -> Result<f64> {
    let before = statistics.of(tool.pid())?;
    Command::new(workload("spin_storm")?).args(storm.split(' ')).succeed()?;
    let run_time_ns = statistics.of(tool.pid())?.run_time_ns - before.run_time_ns;
    let waits = stop(tool)?;
    eprintln!("spin_storm {storm}: {waits} waits");
    Ok(run_time_ns as f64 / waits as f64)
}

/// Both tools' `-x,` lines start with the count.
fn separated_waits(tool: Running) -> Result<u64> {
    let Finished { stdout, stderr, .. } = tool.finish()?.succeeded()?;
    Ok(stdout
        .lines()
        .chain(stderr.lines())
        .filter_map(|line| line.split_once(',')?.0.parse::<u64>().ok())
        .sum())
}

fn bpftrace() -> Result<Running> {
    // bpftrace needs tracefs, which is mounted for it alone.
    let script = "mount -t tracefs none /sys/kernel/tracing; exec bpftrace -B line -e \"$0\"";
    let running =
        Command::new("unshare").args(["-m", "sh", "-c", script, BPFTRACE_SCRIPT]).start()?;
    running.wait_for("attached")?;
    Ok(running)
}

fn bpftrace_waits(tool: Running) -> Result<u64> {
    tool.signal(libc::SIGINT)?;
    let finished = tool.finish()?;
    Ok(finished
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("@waits: "))
        .with_context(|| format!("no count of waits from {finished}"))?
        .parse()?)
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let statistics = BpfStatistics::enable()?;
    let cost = |storm, tool| cost_of_a_wait(&statistics, storm, attached(tool)?, separated_waits);
    let [ours, without_holders, perfs, bpftraces, ours_bare, perfs_bare] = interleave(
        5,
        [
            &mut || cost(STORM, bench.rperf("lock -a -x,")),
            &mut || cost(STORM, bench.rperf("lock -a -x, --no-lock-owner")),
            &mut || cost(STORM, bench.perf("lock contention -ab -x,")),
            &mut || cost_of_a_wait(&statistics, STORM, bpftrace()?, bpftrace_waits),
            &mut || cost(BARE, bench.rperf("lock -a -x,")),
            &mut || cost(BARE, bench.perf("lock contention -ab -x,")),
        ],
    )?
    .map(|runs| median(&runs, |ns| *ns));
    let (perf, target) = ("perf lock contention -ab", Target::AtMost(0.15));
    for (what, measured, peer_name, peer, target) in [
        ("a kernel wait, with callers and holders", ours, perf, perfs, target),
        ("a kernel wait, with callers", without_holders, perf, perfs, target),
        ("a kernel wait, with callers and holders", ours, "bpftrace", bpftraces, Target::None),
        ("the same on a bare eventfd", ours_bare, perf, perfs_bare, Target::None),
    ] {
        bench.record(Row { what, unit: "ns", measured, peer_name, peer, target });
    }
    start_up(bench, &statistics)
}

fn start_up(bench: &mut Bench, statistics: &BpfStatistics) -> Result<()> {
    let [ours, perfs] = interleave(
        9,
        [&mut || usage(&mut bench.rperf("lock -a -- true")), &mut || {
            usage(&mut bench.perf("lock contention -ab -- true"))
        }],
    )?;
    let maps_mb = |tool| {
        attached(tool).and_then(|tool| Ok(statistics.of(tool.pid())?.map_bytes as f64 / 1e6))
    };
    let (our_maps, perfs_maps) =
        (maps_mb(bench.rperf("lock -a"))?, maps_mb(bench.perf("lock contention -ab"))?);
    let wall = |runs| median(runs, |run: &super::measure::Usage| run.wall_seconds * 1e3);
    let peak = |runs| median(runs, |run: &super::measure::Usage| run.peak_rss_mb);
    for (what, unit, measured, peer, target) in [
        ("lock -a -- true, wall time", "ms", wall(&ours), wall(&perfs), Target::AtMost(0.5)),
        ("lock -a -- true, peak resident", "MB", peak(&ours), peak(&perfs), Target::AtMost(1.0)),
        ("lock -a, BPF maps", "MB", our_maps, perfs_maps, Target::None),
    ] {
        bench.record(Row {
            what,
            unit,
            measured,
            peer_name: "perf lock contention -ab",
            peer,
            target,
        });
    }
    Ok(())
}
