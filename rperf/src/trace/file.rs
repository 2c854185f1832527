//! A trace as a file: a line that names the format, then one zstd frame of MessagePack.

use anyhow::{Context, Result, anyhow};

use super::Trace;

const MAGIC: &[u8] = b"rperf.trace/1\n";
const LEVEL: i32 = 3;

pub fn is_trace(start: &[u8]) -> bool {
    start.starts_with(b"rperf.trace/")
}

pub fn encode(trace: &Trace) -> Result<Vec<u8>> {
    // Fields with names can come and go. The long lists do without, and only grow at their ends.
    let Trace { schedule, samples, requests, .. } = trace;
    let lists = (&schedule.runs, &schedule.waits, samples, &requests.served, &requests.calls);
    let plain = rmp_serde::to_vec(&(serde_json::to_string(trace)?, lists))?;
    let mut packed = Vec::with_capacity(zstd_safe::compress_bound(plain.len()));
    zstd_safe::compress(&mut packed, &plain, LEVEL).map_err(zstd_error)?;
    Ok([MAGIC, &packed].concat())
}

pub fn decode(bytes: &[u8]) -> Result<Trace> {
    let packed = bytes.strip_prefix(MAGIC).context("it is not a trace of this version")?;
    let length = zstd_safe::get_frame_content_size(packed).ok().flatten();
    let mut plain = Vec::with_capacity(length.context("it is damaged")? as usize);
    zstd_safe::decompress(&mut plain, packed).map_err(zstd_error)?;
    let (json, lists): (&str, _) = rmp_serde::from_slice(&plain)?;
    let mut trace: Trace = serde_json::from_str(json)?;
    let Trace { schedule, samples, requests, .. } = &mut trace;
    (schedule.runs, schedule.waits, *samples, requests.served, requests.calls) = lists;
    Ok(trace)
}

fn zstd_error(code: usize) -> anyhow::Error {
    anyhow!("{}", zstd_safe::get_error_name(code))
}
