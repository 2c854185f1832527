//! Measures programs: time, memory, and what their BPF programs cost.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// What a finished program used, with the children that it waited for.
pub struct Usage {
    pub wall_seconds: f64,
    /// Never below xtask's own size at the time, which a child inherits.
    pub peak_rss_mb: f64,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command` to its end, and fails unless it succeeds.
pub fn usage(command: &mut Command) -> Result<Usage> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    // A child's peak starts at its parent's, so xtask gives back what it can and forgets its own.
    // SAFETY: the call only releases memory that is free.
    unsafe { libc::malloc_trim(0) };
    fs::write("/proc/self/clear_refs", "5")?;
    let start = Instant::now();
    let pid = command.spawn().with_context(|| format!("cannot start {command:?}"))?.id();
    let mut status = 0;
    // SAFETY: rusage is plain integers, for which zero is valid.
    let mut used: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live values of the types that wait4 writes.
    let waited = unsafe { libc::wait4(pid.cast_signed(), &mut status, 0, &mut used) };
    let wall_seconds = start.elapsed().as_secs_f64();
    ensure!(waited > 0, io::Error::last_os_error());
    let (stdout, stderr) = (text(stdout)?, text(stderr)?);
    ensure!(status == 0, "{command:?} failed:\n{stderr}");
    Ok(Usage { wall_seconds, peak_rss_mb: used.ru_maxrss as f64 * 1024.0 / 1e6, stdout, stderr })
}

fn text(mut file: File) -> Result<String> {
    file.rewind()?;
    Ok(io::read_to_string(file)?)
}

/// The CPU time that a running process has used so far, in all its threads.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let mut clock = 0;
    let mut time = libc::timespec::default();
    // SAFETY: each pointer is to a live value of the type that the call writes.
    let read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(read, "cannot read the CPU time of process {pid}");
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

/// Has the kernel time every BPF program, for as long as this lives.
pub struct BpfStatistics {
    _enabled: OwnedFd,
}

/// Totals over one process's BPF programs and maps.
#[derive(Clone, Copy, Default)]
pub struct BpfUsage {
    pub run_time_ns: u64,
    pub map_bytes: u64,
}

impl BpfStatistics {
    pub fn enable() -> Result<Self> {
        const BPF_ENABLE_STATS: libc::c_int = 32;
        const BPF_STATS_RUN_TIME: u32 = 0;
        // SAFETY: this command reads one u32 through the pointer, and is told that size.
        let fd = unsafe {
            libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &BPF_STATS_RUN_TIME, size_of::<u32>())
        };
        ensure!(fd >= 0, "cannot enable BPF statistics: {}", io::Error::last_os_error());
        // SAFETY: the call returned a new descriptor, which nothing else owns.
        let _enabled = unsafe { OwnedFd::from_raw_fd(fd as i32) };
        Ok(Self { _enabled })
    }

    /// The totals so far of the programs and maps that the running process `pid` holds open.
    pub fn of(&self, pid: u32) -> Result<BpfUsage> {
        // By id, since two descriptors may be of one program or map.
        let (mut programs, mut maps) = (BTreeMap::new(), BTreeMap::new());
        for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
            // A descriptor may have been closed since the listing.
            let info = fs::read_to_string(entry?.path()).unwrap_or_default();
            let field = |name: &str| -> Option<u64> {
                let value = info.lines().find_map(|line| line.strip_prefix(name));
                value?.trim().parse().ok()
            };
            programs.extend(field("prog_id:").zip(field("run_time_ns:")));
            maps.extend(field("map_id:").zip(field("memlock:")));
        }
        Ok(BpfUsage { run_time_ns: programs.values().sum(), map_bytes: maps.values().sum() })
    }
}

/// Runs each contender in turn, `repeats` times over, so that all meet the same noise.
/// One round before those warms the caches, and is left out.
pub fn interleave<T, const N: usize>(
    repeats: usize,
    mut contenders: [&mut dyn FnMut() -> Result<T>; N],
) -> Result<[Vec<T>; N]> {
    let mut results = [const { Vec::new() }; N];
    for round in 0..=repeats {
        for (contender, results) in contenders.iter_mut().zip(&mut results) {
            let result = contender()?;
            if round > 0 {
                results.push(result);
            }
        }
    }
    Ok(results)
}

/// The median of one figure of some runs, of which there is at least one.
pub fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut values: Vec<f64> = runs.iter().map(figure).collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median(&[9.0, 1.0, 2.0], |x| *x), 2.0);
        assert_eq!(median(&[9.0, 1.0, 2.0, 3.0], |x| *x), 2.5);
    }
}
