//! A trace as a file: a line that names the format, then one zstd frame of MessagePack.
//!
//! The frame holds the trace as JSON, where fields can come and go, and then its long lists without
//! names, whose records may only grow at their ends. Both directions stream, so the unpacked form is
//! never in memory.

mod frame;
#[cfg(test)]
pub mod tests;
mod validation;

use std::fmt;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::marker::PhantomData;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};

use self::frame::{Packer, Unpacker};
use super::Trace;

const MAGIC: &str = "rperf.trace/";
const VERSION: u32 = 1;
const LONGEST_FIRST_LINE: u64 = 32;
/// A trace's limits: unpacked, for each of its long lists, and for all else.
const LIMIT_GIB: u64 = 1;
const MOST_EVENTS: usize = 16_000_000;
const MOST_JSON_BYTES: usize = 256 << 20;
const BUFFER_BYTES: usize = 128 << 10;
const CUT_SHORT: &str = "it was cut short; copy or record it again";

/// `start` may be a file that ends within the first line.
pub fn is_trace(start: &[u8]) -> bool {
    start.starts_with(MAGIC.as_bytes()) || !start.is_empty() && MAGIC.as_bytes().starts_with(start)
}

pub fn encode(trace: &Trace) -> Result<Vec<u8>> {
    let Trace { schedule, samples, requests, .. } = trace;
    let lists = (&schedule.runs, &schedule.waits, samples, &requests.served, &requests.calls);
    let contents = (serde_json::to_string(trace)?, lists);
    // The frame starts with its size, by which a reader can refuse it at once.
    let mut size = Size(0);
    rmp_serde::encode::write(&mut size, &contents)?;
    let packer = Packer::after(format!("{MAGIC}{VERSION}\n").into(), size.0)?;
    let mut plain = BufWriter::with_capacity(BUFFER_BYTES, packer);
    rmp_serde::encode::write(&mut plain, &contents)?;
    Ok(plain.into_inner().map_err(io::Error::from)?.finish()?)
}

/// Refuses whatever an analysis could not rely on.
pub fn decode(file: impl Read) -> Result<Trace> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
    check_version(&mut file)?;
    let unpacker = Unpacker::new(file).map_err(explain)?;
    ensure!(
        unpacker.size <= LIMIT_GIB << 30,
        "it unpacks to more than the {LIMIT_GIB} GiB that a trace may have; record a shorter run"
    );
    let mut plain = BufReader::with_capacity(BUFFER_BYTES, unpacker);
    let contents = rmp_serde::from_read(&mut plain);
    // The checksum is at the end, and a fault of the frame explains any in its contents.
    let rest = io::copy(&mut plain, &mut io::sink()).map_err(explain)?;
    let damaged = "it is damaged";
    let (json, (List(runs), List(waits), List(samples), List(served), List(calls))): (String, _) =
        contents.context(damaged)?;
    ensure!(rest == 0 && json.len() <= MOST_JSON_BYTES, damaged);
    let mut trace: Trace = serde_json::from_str(&json).context(damaged)?;
    (trace.schedule.runs, trace.schedule.waits, trace.samples) = (runs, waits, samples);
    (trace.requests.served, trace.requests.calls) = (served, calls);
    validation::check(&trace).context(damaged)?;
    Ok(trace)
}

fn check_version(file: &mut impl BufRead) -> Result<()> {
    let mut line = Vec::new();
    file.take(LONGEST_FIRST_LINE).read_until(b'\n', &mut line)?;
    ensure!(line.ends_with(b"\n") || line.len() as u64 == LONGEST_FIRST_LINE, CUT_SHORT);
    ensure!(
        !line.ends_with(b"\r\n"),
        "its line ends were changed; copy it again, as a binary file"
    );
    let line = String::from_utf8_lossy(&line);
    match line.strip_prefix(MAGIC).and_then(|version| version.trim_end().parse::<u32>().ok()) {
        Some(VERSION) => Ok(()),
        Some(newer) if newer > VERSION => bail!(
            "it is a trace of version {newer}, which is newer than rperf {}; upgrade rperf",
            env!("CARGO_PKG_VERSION")
        ),
        _ => bail!("it is damaged: no rperf wrote its first line"),
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => anyhow!(CUT_SHORT),
        io::ErrorKind::InvalidData => anyhow!("it is damaged: {error}"),
        _ => error.into(),
    }
}

/// Counts what is written to it.
struct Size(u64);

impl Write for Size {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A long list, which takes no more memory than it needs.
struct List<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a list of at most {MOST_EVENTS} events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<List<T>, A::Error> {
        let length = items.size_hint().unwrap_or(0);
        let mut list = Vec::new();
        if length > MOST_EVENTS || list.try_reserve_exact(length).is_err() {
            return Err(A::Error::invalid_length(length, &self));
        }
        while let Some(item) = items.next_element()? {
            list.push(item);
        }
        Ok(List(list))
    }
}
