//! Reads perf's `perf.data` files: plain, piped or compressed.
//!
//! The file is streamed, and no size in it is trusted before it has been checked.

mod container;
mod events;
mod features;
mod format;
mod kernel_names;
mod order;
mod read_ahead;
mod records;
pub mod sample;
pub mod tracepoints;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as sys;

use self::container::Container;
pub use self::container::InputFile;
pub use self::events::Events;
use self::features::Features;
use self::format::{cut_short, damaged, kind};
use self::sample::Sample;
use crate::kernel::kallsyms::Kallsyms;
use crate::kernel::record::{Fields, RawRecord};
use crate::kernel::sideband::{Change, Event};
use crate::process::Processes;
use crate::schema::Header;
use crate::symbols::Symbols;

/// What a file holds beside its samples.
#[derive(Default)]
pub struct Recording {
    pub processes: Processes,
    kernel: Kallsyms,
    pub events: Events,
    pub features: Features,
    /// Whether it holds a hardware trace, such as Arm SPE's, which only perf decodes.
    pub has_trace: bool,
    /// The times of the first and the last sample.
    span: Option<(u64, u64)>,
    /// Samples that were older than one before them, even after sorting.
    pub out_of_order: u64,
    lost: BTreeMap<&'static str, u64>,
    /// A symbol of the kernel, and where it was.
    kernel_anchor: Option<(String, u64)>,
    /// The file, in words.
    pub name: String,
}

/// Visits the samples in order of time.
pub fn read(
    source: InputFile,
    mut visit: impl FnMut(&Sample, &mut Recording),
) -> Result<Recording> {
    let mut recording = Recording { name: source.name.clone(), ..Recording::default() };
    let outcome = recording.read(source, &mut visit);
    outcome.with_context(|| format!("cannot read {}", recording.name))?;
    Ok(recording)
}

impl Recording {
    pub fn into_symbols(self) -> Symbols {
        Symbols::for_recording(self.processes.snapshot(), self.kernel)
    }

    fn read(
        &mut self,
        source: InputFile,
        visit: &mut impl FnMut(&Sample, &mut Self),
    ) -> Result<()> {
        let container = Container::open(source, &mut self.events, &mut self.features)?;
        self.processes = Processes::for_recording(container.written);
        self.share_build_ids();
        let (data, offset, events) = (container.data, container.data_offset, self.events.clone());
        let is_torn = read_ahead::visit(data, offset, events, |time, record| {
            match record.kind {
                kind::ATTR => self.events.add_piped(record.body)?,
                kind::FEATURE => self.features.add_piped(record.body),
                kind::TRACING_DATA => self.features.add(features::TRACING_DATA, record.body),
                kind::AUXTRACE => self.has_trace = true,
                kind::BUILD_ID => {
                    self.features.add_build_id(record);
                    self.share_build_ids();
                }
                other if other > kind::ATTR => {}
                _ => self.take(time, record, visit)?,
            }
            Ok(())
        })?;
        self.lost.insert("unfinished_compressed_records", is_torn.into());
        if self.events.is_empty() {
            return Err(cut_short("it ends before its first event"));
        }
        Ok(())
    }

    fn share_build_ids(&mut self) {
        for (path, build_id) in self.features.build_ids.drain(..) {
            self.processes.expect_build_id(path, build_id);
        }
    }

    fn take(
        &mut self,
        time: u64,
        record: RawRecord,
        visit: &mut impl FnMut(&Sample, &mut Self),
    ) -> Result<()> {
        if record.kind == sys::PERF_RECORD_SAMPLE {
            let sample = self.events.layout_of(record)?.parse(record.body);
            let Some(sample) = &sample else {
                return Err(damaged("a sample is shorter than its fields"));
            };
            let (first, last) = self.span.unwrap_or((time, time));
            self.out_of_order += u64::from(time < last);
            self.span = Some((first.min(time), last.max(time)));
            visit(sample, self);
        } else if let Some((cause, count)) = loss(record) {
            let total = self.lost.entry(cause).or_default();
            *total = total.saturating_add(count);
        } else if let Some(event) = Event::parse(record, time) {
            self.take_event(event, record.misc.into());
        }
        Ok(())
    }

    fn take_event(&mut self, mut event: Event, misc: u32) {
        let mode = misc & sys::PERF_RECORD_MISC_CPUMODE_MASK;
        match &event.change {
            Change::Map(map) if mode == sys::PERF_RECORD_MISC_KERNEL => {
                let path = map.path.to_string_lossy();
                if let Some(symbol) = path.strip_prefix(features::KERNEL) {
                    self.kernel_anchor = Some((symbol.into(), map.offset));
                    self.features.kernel_build_id =
                        map.build_id.clone().or(self.features.kernel_build_id.take());
                }
                return;
            }
            // perf makes these up for processes that were running, and lists their mappings next.
            Change::Fork { .. }
                if misc & sys::PERF_RECORD_MISC_FORK_EXEC != 0 && event.pid == event.tid =>
            {
                event.change = Change::Exec(String::new());
            }
            _ => {}
        }
        self.processes.apply(event);
    }

    /// Grows whenever records turn out to be missing.
    pub fn records_lost(&self) -> u64 {
        self.lost.get(RING_FULL).copied().unwrap_or(0)
    }

    /// The start of a report on this recording.
    pub fn header(&self, schema: &str) -> Header {
        let duration = Duration::from_nanos(self.span.map_or(0, |(first, last)| last - first));
        let target = self.features.command.as_ref().unwrap_or(&self.name);
        let mut header = crate::recorder::header(schema, target, duration);
        header.host = self.features.host.clone();
        let mut lost = self.lost.clone();
        // Since 6.1 perf ends a file with each event's losses, which the rings reported before.
        let reported = self.records_lost();
        lost.entry(DROPPED).and_modify(|dropped| *dropped = dropped.saturating_sub(reported));
        lost.into_iter().for_each(|(cause, count)| header.lose(cause, count));
        header
    }
}

pub const RING_FULL: &str = "ring_buffer_full";
pub const DROPPED: &str = "dropped_samples";
/// Marks the samples that `perf record --filter` left out on purpose.
const FILTERED_OUT: u16 = 1 << 15;

/// What a record says was lost, as a cause and a count.
pub fn loss(record: RawRecord) -> Option<(&'static str, u64)> {
    let mut fields = Fields::new(record.body);
    match record.kind {
        sys::PERF_RECORD_LOST => Some((RING_FULL, fields.u64().and_then(|_id| fields.u64())?)),
        sys::PERF_RECORD_LOST_SAMPLES if record.misc & FILTERED_OUT != 0 => None,
        sys::PERF_RECORD_LOST_SAMPLES => Some((DROPPED, fields.u64()?)),
        sys::PERF_RECORD_THROTTLE => Some(("throttled_periods", 1)),
        _ => None,
    }
}
