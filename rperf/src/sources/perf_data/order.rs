//! Puts records in order of time. perf copies one CPU's ring after the other, so a record can be
//! older than those before it, but not older than the round before last.

use anyhow::Result;

use crate::kernel::record::RawRecord;

/// A file without rounds would wait here whole. Past this size, the older half is let go.
const MOST_BYTES: usize = 256 << 20;

struct QueuedRecord {
    time: u64,
    start: u32,
    length: u16,
    misc: u16,
}

#[derive(Default)]
pub struct Queue {
    entries: Vec<QueuedRecord>,
    /// Each record's kind, in one byte, and its body.
    bytes: Vec<u8>,
    spare: Vec<u8>,
    newest: u64,
    newest_of_last_round: u64,
}

impl Queue {
    /// For the kernel's records, whose kinds fit in a byte.
    pub fn push(&mut self, time: u64, record: RawRecord) {
        let (start, length) = (self.bytes.len() as u32, record.body.len() as u16);
        self.entries.push(QueuedRecord { time, start, length, misc: record.misc });
        self.bytes.push(record.kind as u8);
        self.bytes.extend_from_slice(record.body);
        self.newest = self.newest.max(time);
    }

    pub fn end_round(&mut self, take: impl FnMut(u64, RawRecord) -> Result<()>) -> Result<()> {
        let until = std::mem::replace(&mut self.newest_of_last_round, self.newest);
        self.release(|entries| entries.partition_point(|entry| entry.time <= until), take)
    }

    pub fn relieve(&mut self, take: impl FnMut(u64, RawRecord) -> Result<()>) -> Result<()> {
        if self.bytes.len() + size_of_val(&self.entries[..]) < MOST_BYTES {
            return Ok(());
        }
        self.release(|entries| entries.len() / 2, take)
    }

    pub fn finish(mut self, take: impl FnMut(u64, RawRecord) -> Result<()>) -> Result<()> {
        self.release(<[QueuedRecord]>::len, take)
    }

    fn release(
        &mut self,
        how_many: impl Fn(&[QueuedRecord]) -> usize,
        mut take: impl FnMut(u64, RawRecord) -> Result<()>,
    ) -> Result<()> {
        // Stable, and quick on runs that are sorted already.
        self.entries.sort_by_key(|entry| entry.time);
        let stored =
            |entry: &QueuedRecord| &self.bytes[entry.start as usize..][..=entry.length.into()];
        for entry in self.entries.drain(..how_many(&self.entries)) {
            let (kind, body) = (stored(&entry)[0].into(), &stored(&entry)[1..]);
            take(entry.time, RawRecord { kind, misc: entry.misc, body })?;
        }
        self.spare.clear();
        for entry in &mut self.entries {
            let bytes = stored(entry);
            entry.start = self.spare.len() as u32;
            self.spare.extend_from_slice(bytes);
        }
        std::mem::swap(&mut self.bytes, &mut self.spare);
        Ok(())
    }
}
