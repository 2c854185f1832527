//! How each busy process's memory rises and falls, which tells a first use of memory from churn.

use std::time::{Duration, Instant};

use anyhow::Result;
use procfs::FromRead;
use procfs::process::StatM;
use rustc_hash::FxHashMap;

use super::clock::{Clock, Subscription};
use crate::decode::Architecture;
use crate::process::is_kernel;
use crate::recorder::{Session, Source};
use crate::trace::Residency;
use crate::tracer::source::{Addition, Opened, TraceSource};

const READ_EVERY: Duration = Duration::from_millis(40);
const READS_AT_ONCE: usize = 16;
const MOST_PROCESSES: usize = 4096;

struct Residencies {
    samples: Subscription,
    architecture: Architecture,
    /// By process: how many samples have found it in the kernel since the last reads.
    in_kernel: FxHashMap<u32, u32>,
    processes: FxHashMap<u32, Residency>,
    read_at: Instant,
}

pub fn open(clock: &mut Clock) -> Opened {
    Ok(Some(Box::new(Residencies {
        samples: clock.subscribe(),
        architecture: clock.architecture,
        in_kernel: FxHashMap::default(),
        processes: FxHashMap::default(),
        read_at: Instant::now(),
    })))
}

/// Those of files are left out: a program that reads through a large one uses each page once.
/// `statm` is made of counters, so the read takes no lock of the process's.
fn anonymous_bytes(pid: u32) -> Option<u64> {
    let pages = StatM::from_file(format!("/proc/{pid}/statm")).ok()?;
    (pages.resident > 0).then(|| pages.resident.saturating_sub(pages.shared) * procfs::page_size())
}

impl Source for Residencies {
    fn drain(&mut self, _: &mut Session) {
        for batch in self.samples.try_iter() {
            for sample in batch.iter().map(|sample| &sample.registers) {
                if is_kernel(self.architecture.instruction_pointer(&sample.registers)) {
                    *self.in_kernel.entry(sample.pid).or_default() += 1;
                }
            }
        }
        if self.in_kernel.is_empty() || self.read_at.elapsed() < READ_EVERY {
            return;
        }
        self.read_at = Instant::now();
        let mut busiest = Vec::from_iter(self.in_kernel.drain());
        busiest.sort_unstable_by_key(|(_, samples)| std::cmp::Reverse(*samples));
        for (pid, _) in busiest.into_iter().take(READS_AT_ONCE) {
            if let Some(bytes) = anonymous_bytes(pid) {
                self.processes.entry(pid).or_insert(Residency::at(bytes)).moves_to(bytes);
            }
        }
        if self.processes.len() > MOST_PROCESSES {
            let mut all = Vec::from_iter(self.processes.drain());
            all.sort_unstable_by_key(|(_, it)| std::cmp::Reverse(it.given_back));
            self.processes.extend(all.into_iter().take(MOST_PROCESSES / 2));
        }
    }
}

impl TraceSource for Residencies {
    fn take(&mut self, _: &mut Session, _: Duration) -> Result<Addition> {
        let shrunk = self.processes.drain().filter(|(_, it)| it.given_back > 0).collect();
        Ok(Box::new(move |builder| builder.trace.residencies = shrunk))
    }
}
