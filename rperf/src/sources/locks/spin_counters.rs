//! `--counters`: the cycle and instruction counters that the probes read around each spin.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow, bail};
use aya::Ebpf;
use aya::maps::{Array, Map};

use crate::kernel::perf_event::{PerfEvent, PerfTarget};
use crate::kernel::pmu::Pmus;
use crate::sources::counters::catalog::Catalog;
use crate::sources::counters::event::Reach;

pub struct SpinCounters {
    events: Vec<PerfEvent>,
    /// The kernel empties such an array when its last descriptor is closed.
    _arrays: Vec<Array<aya::maps::MapData, i32>>,
}

impl SpinCounters {
    pub fn open(ebpf: &mut Ebpf, cpus: &[u32]) -> Result<Self> {
        crate::sources::counters::probe_pmu().map_err(|why| anyhow!(why))?;
        let (mut events, mut arrays) = (Vec::new(), Vec::new());
        for (map, name) in [("CYCLES", "cycles"), ("INSTRUCTIONS", "instructions")] {
            let Some(Map::PerfEventArray(map)) = ebpf.take_map(map) else {
                bail!("the eBPF object has no map {map}")
            };
            // aya fills a perf event array only with output buffers; a plain array is set alike.
            let mut array = Array::try_from(Map::Array(map))?;
            for event in Catalog::new(Pmus::system()).groups(name)?.concat() {
                let source = &event.sources[0];
                let mut attr = source.encoding.attr();
                // Pinned, so that no wait is measured on a counter that is taking turns.
                attr.set_pinned(1);
                for &cpu in cpus
                    .iter()
                    .filter(|cpu| !matches!(&source.reach, Reach::Cores(own) if !own.contains(cpu)))
                {
                    let opened = PerfEvent::open(&attr, PerfTarget::Cpu(cpu), None);
                    events
                        .push(opened.with_context(|| format!("cannot count {name} on CPU {cpu}"))?);
                    array.set(cpu, events[events.len() - 1].as_raw_fd(), 0)?;
                }
            }
            arrays.push(array);
        }
        Ok(Self { events, _arrays: arrays })
    }

    /// A pinned event that lost its counter reads as empty.
    pub fn are_counting(&self) -> bool {
        self.events.iter().all(|event| event.read(&mut [0]).is_ok_and(|words| words == 1))
    }
}
