//! Opens the sampling events, and reads their rings.

use std::collections::BTreeMap;
use std::io;

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rustc_hash::FxHashMap;

use super::plan::MemoryEvent;
use crate::kernel::perf_event::{PerfEvent, PerfTarget};
use crate::kernel::perf_ring::Rings;
use crate::sources::perf_data::sample::{Direction, Layout, Sample};
use crate::sources::perf_data::{DROPPED, RING_FULL, loss};

/// perf's rate, for each event and CPU.
const DEFAULT_FREQUENCY: u32 = 4000;
const RING_BYTES: usize = 512 << 10;

/// The plain weight is the load's latency on every CPU, and needs no recent kernel.
const FIELDS: u32 = sys::PERF_SAMPLE_IDENTIFIER
    | sys::PERF_SAMPLE_IP
    | sys::PERF_SAMPLE_TID
    | sys::PERF_SAMPLE_TIME
    | sys::PERF_SAMPLE_ADDR
    | sys::PERF_SAMPLE_CPU
    | sys::PERF_SAMPLE_WEIGHT
    | sys::PERF_SAMPLE_DATA_SRC;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The least latency of a sampled load, in cycles.
    pub ldlat: Option<u32>,
    pub frequency: Option<u32>,
    pub user: bool,
    pub kernel: bool,
    pub line_size: u32,
}

/// What all events have in common.
#[derive(Clone, Copy)]
pub struct Settings {
    pub options: Options,
    pub follows_children: bool,
    /// New threads are followed, and new processes are not.
    pub threads_only: bool,
    /// The target is a command that has yet to run.
    pub starts_on_exec: bool,
    /// Physical addresses need the same privilege as sampling the kernel.
    pub physical: bool,
}

impl Settings {
    fn fields(&self) -> u64 {
        (FIELDS | if self.physical { sys::PERF_SAMPLE_PHYS_ADDR } else { 0 }).into()
    }

    /// The attributes of the group's leader, if there is one, and of the sampling event.
    pub fn attributes(&self, source: &MemoryEvent) -> (Option<perf_event_attr>, perf_event_attr) {
        let common = |mut attr: perf_event_attr, leads: bool| {
            // The kernel wants one clock in a group and in a ring. This one is the sideband's.
            attr.set_use_clockid(1);
            attr.clockid = libc::CLOCK_MONOTONIC;
            attr.set_inherit(self.follows_children.into());
            attr.set_inherit_thread(attr.inherit() & u64::from(self.threads_only));
            attr.set_disabled(leads.into());
            attr.set_enable_on_exec((leads && self.starts_on_exec).into());
            attr.set_exclude_user((source.can_exclude && !self.options.user).into());
            attr.set_exclude_kernel((source.can_exclude && !self.options.kernel).into());
            // PEBS cannot sample a guest from its host.
            attr.set_exclude_guest((source.precise_ip > 0).into());
            attr
        };
        let mut attr = common(source.event.attr(), source.leader.is_none());
        attr.sample_type = self.fields();
        attr.set_precise_ip(source.precise_ip.into());
        attr.set_freq(1);
        attr.__bindgen_anon_1.sample_freq = self.frequency().into();
        (source.leader.as_ref().map(|leader| common(leader.attr(), true)), attr)
    }

    /// The kernel lowers its limit when sampling takes long, and refuses a rate above it.
    fn frequency(&self) -> u32 {
        self.options.frequency.unwrap_or_else(|| {
            let limit = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").ok();
            let limit = limit.and_then(|limit| limit.trim().parse().ok());
            DEFAULT_FREQUENCY.min(limit.unwrap_or(DEFAULT_FREQUENCY))
        })
    }
}

pub struct Events {
    rings: Rings,
    leaders: Vec<PerfEvent>,
    /// By the id in an event's samples.
    directions: FxHashMap<u64, Direction>,
    settings: Settings,
    lost: BTreeMap<&'static str, u64>,
}

impl Events {
    pub fn new(settings: Settings) -> io::Result<Self> {
        let rings = Rings::new((RING_BYTES / rustix::param::page_size()).max(1))?;
        let (leaders, directions, lost) = Default::default();
        Ok(Self { rings, leaders, directions, settings, lost })
    }

    pub fn is_empty(&self) -> bool {
        self.rings.events().is_empty()
    }

    /// Opens `source` in each of the places, all of which name a CPU, where its PMU exists.
    pub fn open(&mut self, source: &MemoryEvent, places: &[PerfTarget]) -> Result<()> {
        let (leader, attr) = self.settings.attributes(source);
        for (place, cpu) in places.iter().filter_map(|place| Some((*place, place.cpu()?))) {
            if source.cpus.as_ref().is_some_and(|cpus| !cpus.contains(&cpu)) {
                continue;
            }
            let opened = (|| {
                let leader =
                    leader.map(|leader| PerfEvent::open(&leader, place, None)).transpose()?;
                let event = Rings::open_event(&attr, place, leader.as_ref())?;
                self.directions.extend(Some(Rings::id_of(&event)?).zip(source.direction));
                self.rings.add(event, cpu)?;
                self.leaders.extend(leader);
                io::Result::Ok(())
            })();
            match opened {
                // These two say that the thread has exited, or that the CPU has gone offline.
                Err(error) if !matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV)) => {
                    return Err(anyhow!("cannot open {}: {error}{}", source.name, cure(&error)));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn start(&self) -> io::Result<()> {
        self.all().filter(|_| !self.settings.starts_on_exec).try_for_each(PerfEvent::enable)
    }

    pub fn stop(&self) -> io::Result<()> {
        self.all().try_for_each(PerfEvent::disable)
    }

    fn all(&self) -> impl Iterator<Item = &PerfEvent> {
        self.leaders.iter().chain(self.rings.events())
    }

    /// Safe to cancel.
    pub async fn filling(&self) {
        self.rings.readable().await;
    }

    /// By cause.
    pub fn into_lost(mut self) -> BTreeMap<&'static str, u64> {
        let full = self.lost.entry(RING_FULL).or_default();
        *full = self.rings.dropped().max(*full);
        self.lost
    }

    pub fn drain(&mut self, mut visit: impl FnMut(&Sample)) {
        let mut layout = Layout::plain(self.settings.fields());
        self.rings.drain(|record| {
            if record.kind == sys::PERF_RECORD_SAMPLE {
                let id = layout.id_of(record);
                layout.direction = id.and_then(|id| self.directions.get(&id).copied());
                match layout.parse(record.body) {
                    Some(sample) => visit(&sample),
                    None => *self.lost.entry(DROPPED).or_default() += 1,
                }
            } else if let Some((cause, count)) = loss(record) {
                *self.lost.entry(cause).or_default() += count;
            }
        });
    }
}

fn cure(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => "; run as root",
        Some(libc::EMFILE) => {
            "; each thread needs files for each CPU, so raise ulimit -n or use -a"
        }
        Some(libc::EINVAL) => "; try a lower -F, or -a",
        Some(libc::EBUSY) => "; another profiler holds the PMU",
        _ => "",
    }
}
