//! Proves that memory sampling works, by sampling some loads of rperf's own.
//!
//! What sysfs lists is no proof. A KVM guest may offer `mem-loads` and open it, and then get
//! samples without data addresses.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::time::{ClockId, clock_gettime};

use super::events::{Events, Options, Settings};
use super::plan::Plan;
use crate::kernel::perf_event::PerfTarget;
use crate::kernel::topology::cache_line_size;
use crate::sources::memory::data_source::DataSource;

/// The lowest threshold that Intel allows, so that any load may be sampled.
pub const LDLAT: u32 = 3;
/// In CPU time. A working PMU needs about a millisecond.
const PATIENCE: Duration = Duration::from_millis(50);
/// More than the first level of cache holds.
const BUFFER_BYTES: usize = 1 << 20;

pub fn sample_own_loads(plan: &Plan) -> Result<()> {
    let line_size = cache_line_size();
    let options = Options { ldlat: None, frequency: None, user: true, kernel: false, line_size };
    let settings = Settings {
        options,
        follows_children: false,
        threads_only: false,
        starts_on_exec: false,
        physical: false,
    };
    let mut events = Events::new(settings)?;
    let buffer = memmap2::MmapMut::map_anon(BUFFER_BYTES)?;
    let addresses = buffer.as_ptr() as u64..buffer.as_ptr() as u64 + BUFFER_BYTES as u64;
    let (mut cpus, mut samples, mut is_proven) = (BTreeSet::new(), 0u64, false);
    let deadline = cpu_time() + PATIENCE;
    while !is_proven && cpu_time() < deadline {
        let cpu = rustix::thread::sched_getcpu() as u32;
        if cpus.insert(cpu) {
            open_on(cpu, plan, &mut events)?;
        }
        buffer.iter().step_by(line_size as usize).for_each(|byte| _ = std::hint::black_box(*byte));
        events.drain(|sample| {
            let is_load = sample.data_source.is_some_and(|source| DataSource(source).is_load());
            is_proven |= is_load && addresses.contains(&sample.address);
            samples += 1;
        });
    }
    match (is_proven, samples) {
        (true, _) => Ok(()),
        (false, 0) => bail!("{} is offered, but took no sample in a trial", plan.facility),
        (false, _) => bail!(
            "{} is offered, but its samples have no data addresses, as in some virtual machines",
            plan.facility
        ),
    }
}

fn open_on(cpu: u32, plan: &Plan, events: &mut Events) -> Result<()> {
    for source in plan.sources.iter().filter(|source| !source.is_optional) {
        // Before Linux 6.2, IBS samples only whole CPUs.
        (events.open(source, &[PerfTarget::Thread { tid: 0, cpu: Some(cpu) }]))
            .or_else(|_| events.open(source, &[PerfTarget::Cpu(cpu)]))?;
    }
    events.start().context("cannot start sampling memory")
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
