//! The events of a recording, and which of them a record belongs to.

use anyhow::Result;
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

use super::format::damaged;
use super::sample::Layout;
use crate::kernel::record::{Fields, RawRecord};

const MOST_EVENTS: usize = 1 << 16;
const MOST_IDS: usize = 1 << 23;

#[derive(Clone, Default)]
pub struct Events {
    layouts: Vec<Layout>,
    by_id: FxHashMap<u64, usize>,
    ids_seen: usize,
    /// If not, no record needs its event looked up.
    layouts_differ: bool,
}

impl Events {
    pub fn is_empty(&self) -> bool {
        self.layouts.is_empty()
    }

    /// Whether any event's samples have this `PERF_SAMPLE_*` field.
    pub fn any_has(&self, field: u32) -> bool {
        self.layouts.iter().any(|layout| layout.has(field))
    }

    pub(super) fn add(&mut self, attributes: &[u8], ids: &[u8]) -> Result<()> {
        let layout = Layout::read(attributes).ok_or_else(|| damaged("an event is too short"))?;
        let ids = ids.as_chunks().0.iter().map(|id| u64::from_ne_bytes(*id));
        self.ids_seen += ids.len();
        if self.layouts.len() >= MOST_EVENTS || self.ids_seen > MOST_IDS {
            return Err(damaged("it lists impossibly many events"));
        }
        self.by_id.extend(ids.map(|id| (id, self.layouts.len())));
        self.layouts.push(layout);
        self.layouts_differ |= layout != self.layouts[0];
        Ok(())
    }

    /// The attributes, which state their own size, and then the ids.
    pub(super) fn add_piped(&mut self, body: &[u8]) -> Result<()> {
        let mut fields = Fields::new(body);
        let size = fields.u32().and_then(|_type| fields.u32());
        let parts = size.and_then(|size| body.split_at_checked(size as usize));
        let (attributes, ids) = parts.ok_or_else(|| damaged("an event has a wrong size"))?;
        self.add(attributes, ids)
    }

    /// perf keeps the id at the same place in every event's records.
    #[inline]
    pub(super) fn layout_of(&self, record: RawRecord) -> Result<&Layout> {
        let first = self.layouts.first().ok_or_else(|| damaged("a record precedes the events"))?;
        if !self.layouts_differ {
            return Ok(first);
        }
        match first.id_of(record).and_then(|id| self.by_id.get(&id)) {
            Some(index) => Ok(&self.layouts[*index]),
            // Those that perf makes up carry no id.
            None if record.kind != sys::PERF_RECORD_SAMPLE => Ok(first),
            None => Err(damaged("a sample belongs to none of its events")),
        }
    }

    /// Zero for a record without a time.
    pub(super) fn time_of(&self, record: RawRecord) -> Result<u64> {
        Ok(self.layout_of(record)?.time_of(record).filter(|time| *time != u64::MAX).unwrap_or(0))
    }
}
