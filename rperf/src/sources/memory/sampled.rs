//! From a PMU's sample to an access.

use super::access::{Access, Evidence, Memory};
use super::data_source::DataSource;
use crate::process::Processes;
use crate::sources::perf_data::sample::Sample;

/// The access that a PMU sampled, in a recording or just now.
#[inline]
pub fn access(sample: &Sample, processes: &mut Processes) -> Access {
    let Sample { time, pid, tid, cpu, ip, address, physical, weight, .. } = *sample;
    let source = DataSource(sample.data_source.unwrap_or(0));
    Access {
        time,
        pid,
        tid,
        cpu,
        ip,
        address,
        memory: match address {
            0 => Memory::default(),
            _ => Memory::of(&processes.owner_at(pid, time, address)),
        },
        physical,
        size: None,
        reads: source.is_load(),
        writes: source.is_store(),
        evidence: Evidence::Hardware { source: source.0, weight },
    }
}
