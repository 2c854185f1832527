//! How each busy process's memory rises and falls, which tells a first use of memory from churn.

use std::time::Duration;

use anyhow::Result;
use procfs::FromRead;
use procfs::process::StatM;
use rustc_hash::FxHashMap;
use tokio::time::{Instant, sleep_until};

use super::clock::{Clock, Subscription};
use crate::decode::Architecture;
use crate::process::is_kernel;
use crate::recorder::{Due, Session, Source};
use crate::trace::Residency;
use crate::tracer::source::{Addition, Opened, TraceSource};

const READ_EVERY: Duration = Duration::from_millis(40);
/// A rise and a fall between two readings go unseen, and a short run has few readings. So the
/// first ones of a process that is seen to give much memory back are closer together.
const READ_CLOSELY_EVERY: Duration = Duration::from_millis(8);
const CLOSE_READINGS: u32 = 100;
const READS_AT_ONCE: usize = 16;
const MOST_PROCESSES: usize = 4096;

struct Residencies {
    samples: Subscription,
    architecture: Architecture,
    /// By process: how many samples have found it in the kernel since the last reads.
    in_kernel: FxHashMap<u32, u32>,
    /// Each with its number of readings.
    processes: FxHashMap<u32, (Residency, u32)>,
    read_closely: Vec<u32>,
    read_at: Instant,
    read_closely_at: Instant,
}

pub fn open(clock: &mut Clock) -> Opened {
    Ok(Some(Box::new(Residencies {
        samples: clock.subscribe(),
        architecture: clock.architecture,
        in_kernel: FxHashMap::default(),
        processes: FxHashMap::default(),
        read_closely: Vec::new(),
        read_at: Instant::now(),
        read_closely_at: Instant::now(),
    })))
}

/// Those of files are left out: a program that reads through a large one uses each page once.
/// `statm` is made of counters, so the read takes no lock of the process's.
fn anonymous_bytes(pid: u32) -> Option<u64> {
    let pages = StatM::from_file(format!("/proc/{pid}/statm")).ok()?;
    (pages.resident > 0).then(|| pages.resident.saturating_sub(pages.shared) * procfs::page_size())
}

impl Residencies {
    fn read(&mut self, mut pids: Vec<u32>) {
        pids.retain(|pid| {
            let Some(bytes) = anonymous_bytes(*pid) else { return false };
            let (memory, readings) =
                self.processes.entry(*pid).or_insert((Residency::at(bytes), 0));
            memory.moves_to(bytes);
            *readings = readings.saturating_add(1);
            *readings < CLOSE_READINGS && memory.given_back >= Residency::LEAST_SWING
        });
        (self.read_closely, self.read_closely_at) = (pids, Instant::now());
    }
}

impl Source for Residencies {
    fn due(&self) -> Due<'_> {
        match self.read_closely.is_empty() {
            true => Box::pin(std::future::pending()),
            false => Box::pin(sleep_until(self.read_closely_at + READ_CLOSELY_EVERY)),
        }
    }

    fn drain(&mut self, _: &mut Session) {
        for batch in self.samples.try_iter() {
            for sample in batch.iter().map(|sample| &sample.registers) {
                if is_kernel(self.architecture.instruction_pointer(&sample.registers)) {
                    *self.in_kernel.entry(sample.pid).or_default() += 1;
                }
            }
        }
        if !self.in_kernel.is_empty() && self.read_at.elapsed() >= READ_EVERY {
            self.read_at = Instant::now();
            let mut busiest = Vec::from_iter(self.in_kernel.drain());
            busiest.sort_unstable_by_key(|(_, samples)| std::cmp::Reverse(*samples));
            self.read(busiest.into_iter().take(READS_AT_ONCE).map(|(pid, _)| pid).collect());
        } else if self.read_closely_at.elapsed() >= READ_CLOSELY_EVERY {
            let pids = std::mem::take(&mut self.read_closely);
            self.read(pids);
        }
        if self.processes.len() > MOST_PROCESSES {
            let mut all = Vec::from_iter(self.processes.drain());
            all.sort_unstable_by_key(|(_, (it, _))| std::cmp::Reverse(it.given_back));
            self.processes.extend(all.into_iter().take(MOST_PROCESSES / 2));
        }
    }
}

impl TraceSource for Residencies {
    fn take(&mut self, _: &mut Session, _: Duration) -> Result<Addition> {
        let all = self.processes.drain().map(|(pid, (memory, _))| (pid, memory));
        let shrunk = all.filter(|(_, it)| it.given_back > 0).collect();
        Ok(Box::new(move |builder| builder.trace.residencies = shrunk))
    }
}
