//! What watching a server's own locks costs it, and everything else on the machine.

use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use rperf_tests::{Run, wait_until, workload};

use super::Bench;
use super::lock::attached;
use super::measure::{BpfStatistics, cpu_seconds, interleave, median, usage};
use super::memcached::{self, MOSTLY_READS, Memcached, Requests};
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = memcached::PACKAGES;

const LOAD_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
struct Load {
    what: &'static str,
    requests: Requests,
    rounds: usize,
    target: Target,
}

const LOADS: [Load; 2] = [
    Load {
        what: "lock -p on memcached, 10% writes",
        requests: MOSTLY_READS,
        rounds: 5,
        target: Target::AtMost(0.02),
    },
    // The server's threads then do little but meet on their locks.
    Load {
        what: "lock -p on memcached, all writes to 4 keys",
        requests: Requests { keys: 4, write_every: 1 },
        rounds: 1,
        target: Target::None,
    },
];

pub fn run(bench: &mut Bench) -> Result<()> {
    LOADS.into_iter().try_for_each(|load| server(bench, load))?;
    unrelated_system_call(bench)?;
    storm_memory(bench)
}

fn server(bench: &mut Bench, load: Load) -> Result<()> {
    let runs = (0..load.rounds).map(|_| serve(bench, load)).collect::<Result<Vec<_>>>()?;
    bench.record(Row {
        what: load.what,
        unit: "ms",
        measured: median(&runs, |(rperf_ms, _)| *rperf_ms),
        peer_name: "memcached's CPU time",
        peer: median(&runs, |(_, server_ms)| *server_ms),
        target: load.target,
    });
    Ok(())
}

/// The probes' run time plus rperf's own CPU time, from its start to its report; and the server's.
fn serve(bench: &Bench, load: Load) -> Result<(f64, f64)> {
    let server = Memcached::start()?;
    let statistics = BpfStatistics::enable()?;
    let rperf = attached(bench.rperf(&format!("lock --format json -p {}", server.pid())))?;
    server.load(load.requests, LOAD_TIME)?;
    let (pid, bpf_ms) = (rperf.pid(), statistics.of(rperf.pid())?.run_time_ns as f64 / 1e6);
    rperf.signal(libc::SIGINT)?;
    // Read once it has printed its report, and before it is reaped.
    wait_until("the report", || Ok(rperf.status()?.is_some()))?;
    let own_ms = cpu_seconds(pid)? * 1e3;
    let report = rperf.finish()?.succeeded()?.json()?;
    let locks = report["locks"].as_array().into_iter().flatten();
    let waits: u64 = locks.filter_map(|lock| lock["contended"].as_u64()).sum();
    eprintln!("{}: {waits} waits, BPF {bpf_ms:.0} ms, rperf {own_ms:.0} ms", load.what);
    Ok((bpf_ms + own_ms, cpu_seconds(server.pid())? * 1e3))
}

fn unrelated_system_call(bench: &mut Bench) -> Result<()> {
    const CALLS: u32 = 3_000_000;
    let each_ns = || {
        let start = Instant::now();
        (0..CALLS).for_each(|_| _ = black_box(std::os::unix::process::parent_id()));
        start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    };
    let idle = Command::new("cat").start()?;
    let mut watched = || {
        let rperf = attached(bench.rperf(&format!("lock -p {}", idle.pid())))?;
        let ns = each_ns();
        rperf.finish().map(|_| ns)
    };
    let [measured, peer] =
        interleave(5, [&mut watched, &mut || Ok(each_ns())])?.map(|runs| median(&runs, |ns| *ns));
    let what = "another process's getppid during lock -p";
    bench.record(Row {
        what,
        unit: "ns",
        measured,
        peer_name: "without rperf",
        peer,
        target: Target::None,
    });
    Ok(())
}

fn storm_memory(bench: &mut Bench) -> Result<()> {
    let peak_mb = |waits: &str| {
        usage(bench.rperf("lock --").arg(workload("futex_storm")?).args(["2", "500", waits]))
            .map(|run| run.peak_rss_mb)
    };
    let (measured, peer) = (peak_mb("20000000")?, peak_mb("2000000")?);
    let what = "futex storm of 40 million, peak resident";
    bench.record(Row {
        what,
        unit: "MB",
        measured,
        peer_name: "a tenth as long",
        peer,
        target: Target::AtMost(1.25),
    });
    Ok(())
}
