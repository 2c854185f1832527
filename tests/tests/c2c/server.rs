//! A real server under load is left unharmed.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rperf_tests::*;
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use super::{list, measure};

const CLIENTS: u64 = 4;
const PIPELINED: u64 = 100;

/// Increments one key until `end`, and returns how many times.
fn increment(port: u16, end: Instant) -> Result<u64> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    let mut replies = BufReader::new(stream.try_clone()?).lines();
    let mut done = 0;
    while Instant::now() < end {
        stream.write_all("incr visits 1\r\n".repeat(PIPELINED as usize).as_bytes())?;
        for reply in replies.by_ref().take(PIPELINED as usize) {
            reply?.trim().parse::<u64>()?;
            done += 1;
        }
    }
    Ok(done)
}

fn ask(port: u16, request: &str) -> Result<String> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.write_all(request.as_bytes())?;
    let mut reply = String::new();
    BufReader::new(stream).read_line(&mut reply)?;
    Ok(reply.trim().into())
}

/// Left alone, the scheduler may keep a server on one CPU and its clients on another, and no line moves.
fn spread_over_cpus(pid: u32) -> Result<()> {
    let allowed = sched_getaffinity(None)?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).cycle();
    for (thread, cpu) in fs::read_dir(format!("/proc/{pid}/task"))?.zip(cpus) {
        let tid = thread?.file_name().to_string_lossy().parse()?;
        let mut one = CpuSet::new();
        one.set(cpu);
        sched_setaffinity(Pid::from_raw(tid), &one)?;
    }
    Ok(())
}

e2e!(memcached_loses_no_update_while_it_is_watched);
fn memcached_loses_no_update_while_it_is_watched() -> Result<()> {
    needs_root()?;
    let folder = temp_dir()?;
    // Given port -1, it picks a free one and writes it to this file.
    let ports = folder.path().join("ports");
    let server = Command::new(needs_program("memcached")?)
        .args("-u root -l 127.0.0.1 -p -1 -U 0 -t 4".split(' '))
        .env("MEMCACHED_PORT_FILENAME", &ports)
        .start()?;
    wait_until("memcached's port", || Ok(ports.exists()))?;
    let port: u16 = fs::read_to_string(&ports)?.trim().rsplit(' ').next().unwrap_or("").parse()?;
    assert_eq!(ask(port, "set visits 0 0 1\r\n0\r\n")?, "STORED");
    spread_over_cpus(server.pid())?;

    let rperf = measure(&format!("-p {} --duration 4", server.pid()))?.start()?;
    let end = Instant::now() + Duration::from_millis(4500);
    let clients: Vec<_> =
        (0..CLIENTS).map(|_| thread::spawn(move || increment(port, end))).collect();
    let done =
        clients.into_iter().map(|client| client.join().expect("a client")).sum::<Result<u64>>()?;
    let report = rperf.finish()?.succeeded()?.json()?;

    assert_eq!(ask(port, "incr visits 0\r\n")?, done.to_string());
    assert!(server.status()?.is_none());
    assert!(report["samples"].as_u64() > Some(200), "{report:#}");
    assert!(report["coverage"]["watchpoint_hits"].as_u64() > Some(0), "{report:#}");
    // All clients update one item, under one lock.
    assert!(!list(&report["lines"]).is_empty(), "{report:#}");
    for line in list(&report["lines"]) {
        let threads = list(&line["offsets"]).iter().flat_map(|row| list(&row["tids"]));
        assert!(threads.collect::<std::collections::HashSet<_>>().len() > 1, "{line:#}");
    }
    Ok(())
}
