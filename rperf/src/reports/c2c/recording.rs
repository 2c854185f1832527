//! Accesses from a `perf.data` file.

use anyhow::{Result, bail, ensure};
use perf_event_open_sys::bindings::PERF_SAMPLE_CPU;

use super::capture::Capture;
use super::report::{Node, Report, SCHEMA};
use crate::kernel::topology::{USUAL_LINE_SIZE, line_size};
use crate::process::is_kernel;
use crate::sources::memory::accumulator::Accumulator;
use crate::sources::memory::hardware::{NO_HITMS, hides_hitms};
use crate::sources::memory::sampled::access;
use crate::sources::perf_data;
use crate::sources::perf_data::InputFile;

/// Reads what `perf c2c record` or `perf mem record` wrote.
pub fn read(source: InputFile, doubles_lines: bool) -> Result<Report> {
    let mut accesses = Accumulator::for_file(USUAL_LINE_SIZE);
    let (mut others, mut has_kernel) = (0u64, false);
    let mut recording = perf_data::read(source, |sample, recording| {
        accesses.line_size =
            line_size(recording.features.line_size.unwrap_or(USUAL_LINE_SIZE), doubles_lines);
        let access = access(sample, &mut recording.processes);
        if access.reads || access.writes {
            has_kernel |= is_kernel(access.ip);
            accesses.add(&access, &mut recording.processes);
        } else {
            others += 1;
        }
    })?;
    if accesses.samples == 0 {
        let cure = match recording.has_trace {
            true => "decode its hardware trace first, with `perf inject --itrace=M`",
            false => "record with `perf c2c record` or `perf mem record`",
        };
        bail!("{} holds no memory samples ({others} of other kinds); {cure}", recording.name);
    }
    ensure!(
        accesses.unusable < accesses.samples,
        "none of the {} memory samples in {} has a data address, as in some virtual machines; run \
         `rperf c2c` on that machine instead",
        accesses.samples,
        recording.name
    );
    let mut header = recording.header(SCHEMA);
    if has_kernel {
        recording.name_kernel(None, &mut header)?;
    }
    if !recording.events.any_has(PERF_SAMPLE_CPU) {
        header.warn("the samples name no CPUs; give perf --sample-cpu to see CPUs and nodes");
    }
    if recording.features.cpu.as_deref().is_some_and(hides_hitms) {
        header.warn(format!("{NO_HITMS}; run `rperf c2c` on that machine instead"));
    }
    let nodes =
        recording.features.nodes.iter().map(|(id, cpus)| Node { id: *id, cpus: cpus.to_vec() });
    let capture = Capture { header, accesses, nodes: nodes.collect(), software: None };
    Ok(capture.into_report(&mut recording.into_symbols()))
}
