//! Reads, unpacks and orders a file's records on a thread of its own, while the caller examines them.

use std::io::Read;
use std::panic::resume_unwind;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Context, Result};

use super::events::Events;
use super::format::kind;
use super::order::Queue;
use super::records;
use crate::kernel::record::RawRecord;

const BATCH_BYTES: usize = 128 << 10;
const BATCHES_AHEAD: usize = 16;

#[derive(Default)]
struct Batch {
    /// The time, the kind, `misc`, and the length of the body.
    headers: Vec<(u64, u32, u16, usize)>,
    bodies: Vec<u8>,
}

struct Sender {
    batch: Batch,
    channel: SyncSender<Batch>,
}

impl Sender {
    fn add(&mut self, time: u64, record: RawRecord) -> Result<()> {
        self.batch.headers.push((time, record.kind, record.misc, record.body.len()));
        self.batch.bodies.extend_from_slice(record.body);
        if self.batch.bodies.len() + self.batch.headers.len() < BATCH_BYTES {
            return Ok(());
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        self.channel.send(std::mem::take(&mut self.batch)).ok().context("nobody reads on")
    }
}

/// Visits the kernel's records in order of time, and perf's own as they come. The body of tracing
/// data is the data. Returns whether compressed data stops inside a record.
pub fn visit(
    data: impl Read + Send + 'static,
    offset: u64,
    events: Events,
    mut visit: impl FnMut(u64, RawRecord) -> Result<()>,
) -> Result<bool> {
    let (channel, batches) = sync_channel(BATCHES_AHEAD);
    let sender = Sender { batch: Batch::default(), channel };
    // It is not waited for after an error, since it may be blocked on a pipe.
    let reader = std::thread::Builder::new().spawn(move || send_all(data, offset, events, sender));
    let reader = reader.context("cannot start a thread")?;
    for Batch { headers, bodies } in batches {
        let mut rest = &bodies[..];
        for (time, kind, misc, length) in headers {
            let body;
            (body, rest) = rest.split_at(length);
            visit(time, RawRecord { kind, misc, body })?;
        }
    }
    reader.join().unwrap_or_else(|panic| resume_unwind(panic))
}

fn send_all(data: impl Read, offset: u64, mut events: Events, mut sender: Sender) -> Result<bool> {
    let mut queue = Queue::default();
    let is_torn = records::read(data, offset, |record, payload| match record.kind {
        kind::ATTR => events.add_piped(record.body).and_then(|()| sender.add(0, record)),
        kind::TRACING_DATA => sender.add(0, RawRecord { body: payload, ..record }),
        kind::FINISHED_ROUND => queue.end_round(|time, record| sender.add(time, record)),
        other if other > kind::ATTR => sender.add(0, record),
        _ => {
            queue.push(events.time_of(record)?, record);
            queue.relieve(|time, record| sender.add(time, record))
        }
    })?;
    queue.finish(|time, record| sender.add(time, record))?;
    sender.flush().map(|()| is_torn)
}
