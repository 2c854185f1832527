//! What `rperf latency` costs a service, and itself.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Bench;
use super::lock::attached;
use super::measure::{interleave, usage};
use super::memcached::{self, MOSTLY_READS, Memcached};
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = memcached::PACKAGES;

const LOAD_TIME: Duration = Duration::from_secs(2);
const ROUNDS: usize = 9;
/// The first run reaches into the flight recorder's second period.
const SHORT_AND_LONG_SECONDS: [u64; 2] = [12, 120];

pub fn run(bench: &mut Bench) -> Result<()> {
    let server = Memcached::start()?;
    let throughput = || server.load(MOSTLY_READS, LOAD_TIME);
    let what = "memcached's throughput under latency";
    compare(bench, &server, what, &throughput, Target::AtLeast(0.97))?;

    let capacity = round_trips(&server, Duration::ZERO)?.len() as u32;
    let p99 = || {
        let mut times = round_trips(&server, 3 * LOAD_TIME / capacity)?;
        times.sort_unstable();
        Ok(times[times.len() * 99 / 100].as_secs_f64() * 1e6)
    };
    let what = "memcached's p99 at a third of one client's rate, under latency";
    compare(bench, &server, what, &p99, Target::AtMost(1.05))?;
    memory(bench, &server)
}

fn compare(
    bench: &mut Bench,
    server: &Memcached,
    what: &str,
    measure: &dyn Fn() -> Result<f64>,
    target: Target,
) -> Result<()> {
    let mut watched = || {
        let rperf = attached(bench.rperf(&format!("latency -p {}", server.pid())))?;
        let figure = measure();
        rperf.signal(libc::SIGINT)?;
        rperf.finish()?.succeeded().and(figure)
    };
    let [watched, alone] = interleave(ROUNDS, [&mut watched, &mut || measure()])?;
    bench.record_pairs(what, [&watched, &alone], target);
    Ok(())
}

/// The times of one client's requests, which start `interval` apart.
fn round_trips(server: &Memcached, interval: Duration) -> Result<Vec<Duration>> {
    let mut connection = TcpStream::connect(server.address())?;
    let (began, mut times) = (Instant::now(), Vec::new());
    while began.elapsed() < LOAD_TIME {
        std::thread::sleep((interval * times.len() as u32).saturating_sub(began.elapsed()));
        let sent = Instant::now();
        connection.write_all(b"get absent\r\n")?;
        connection.read_exact(&mut [0; b"END\r\n".len()])?;
        times.push(sent.elapsed());
    }
    Ok(times)
}

fn memory(bench: &mut Bench, server: &Memcached) -> Result<()> {
    let [short, long] = SHORT_AND_LONG_SECONDS.map(|seconds| {
        std::thread::scope(|threads| {
            threads.spawn(|| server.load(MOSTLY_READS, Duration::from_secs(seconds)));
            usage(&mut bench.rperf(&format!("latency -d {seconds} -p {}", server.pid())))
        })
    });
    bench.record(Row {
        what: "latency on memcached for 120 s, peak resident",
        unit: "MB",
        measured: long?.peak_rss_mb,
        peer_name: "a tenth as long",
        peer: short?.peak_rss_mb,
        target: Target::AtMost(1.25),
    });
    Ok(())
}
