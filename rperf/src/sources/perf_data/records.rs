//! Splits a file's data into records, and unpacks those that `perf record -z` compressed.

use std::io::{self, Read};

use anyhow::Result;
use zstd_safe::{DCtx, InBuffer, OutBuffer};

use super::container::LARGEST_SECTION;
use super::format::{cut_short, damaged, kind};
use crate::kernel::record::{Fields, HEADER_SIZE, RawRecord};

/// Several of the largest records, and small enough to stay in the cache.
const PIECE: usize = 256 << 10;

/// Visits each record, with the tracing data that follows it if it announces any. Returns whether
/// the compressed data stops inside a record, as it may in a whole file: perf never ends that stream.
pub fn read(
    mut data: impl Read,
    mut offset: u64,
    mut visit: impl FnMut(RawRecord, &[u8]) -> Result<()>,
) -> Result<bool> {
    let (mut buffer, mut unpacker) = (Vec::with_capacity(2 * PIECE), Unpacker::default());
    while (&mut data).take(PIECE as u64).read_to_end(&mut buffer)? > 0 {
        let mut rest = &buffer[..];
        while let Some(record) = next(&mut rest, || format!("the record at byte {offset}"))? {
            let attached = attached_size(record);
            let mut payload = Vec::new();
            if attached > 0 {
                let mut following = (&mut rest).chain(&mut data).take(attached);
                if record.kind == kind::TRACING_DATA {
                    (&mut following).take(LARGEST_SECTION).read_to_end(&mut payload)?;
                }
                io::copy(&mut following, &mut io::sink())?;
                if following.limit() > 0 {
                    return Err(cut_short(format!("it ends in the data at byte {offset}")));
                }
            }
            match record.kind {
                kind::COMPRESSED | kind::COMPRESSED2 => unpacker.unpack(record, &mut visit)?,
                _ => visit(record, &payload)?,
            }
            offset += (HEADER_SIZE + record.body.len()) as u64 + attached;
        }
        buffer.drain(..buffer.len() - rest.len());
    }
    if !buffer.is_empty() {
        return Err(cut_short(format!("it ends inside the record at byte {offset}")));
    }
    Ok(!unpacker.plain.is_empty())
}

/// `None` if more bytes are needed.
fn next<'a>(bytes: &mut &'a [u8], place: impl Fn() -> String) -> Result<Option<RawRecord<'a>>> {
    let mut header = Fields::new(bytes);
    let (Some(kind), _, Some(size)) = (header.u32(), header.u16(), header.u16()) else {
        return Ok(None);
    };
    if usize::from(size) < HEADER_SIZE || kind == 0 || kind >= kind::IMPOSSIBLE {
        return Err(damaged(format!("{} claims type {kind} and size {size}", place())));
    }
    Ok(RawRecord::take(bytes))
}

/// Two kinds of record are followed by bytes that their size leaves out.
fn attached_size(record: RawRecord) -> u64 {
    let mut fields = Fields::new(record.body);
    match record.kind {
        kind::TRACING_DATA => fields.u32().map_or(0, u64::from),
        kind::AUXTRACE => fields.u64().unwrap_or(0),
        _ => 0,
    }
}

/// All compressed records form one zstd stream, and a record may straddle two of them.
#[derive(Default)]
struct Unpacker {
    stream: Option<DCtx<'static>>,
    plain: Vec<u8>,
}

impl Unpacker {
    fn unpack(
        &mut self,
        record: RawRecord,
        visit: &mut impl FnMut(RawRecord, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut fields = Fields::new(record.body);
        let packed = match record.kind {
            kind::COMPRESSED2 => fields.u64().and_then(|size| fields.bytes(size as usize)),
            _ => Some(record.body),
        };
        let packed = packed.ok_or_else(|| damaged("a compressed record has a wrong size"))?;
        let (mut input, stream) = (InBuffer::around(packed), self.stream.get_or_insert_default());
        loop {
            self.plain.reserve(PIECE);
            let kept = self.plain.len();
            let mut output = OutBuffer::around_pos(&mut self.plain, kept);
            stream.decompress_stream(&mut output, &mut input).map_err(|code| {
                damaged(format!(
                    "its compressed data is wrong ({})",
                    zstd_safe::get_error_name(code)
                ))
            })?;
            let has_more = output.pos() == output.capacity() || input.pos() < packed.len();
            let mut rest = &self.plain[..];
            while let Some(record) = next(&mut rest, || "a compressed record".into())? {
                visit(record, &[])?;
            }
            self.plain.drain(..self.plain.len() - rest.len());
            if !has_more {
                return Ok(());
            }
        }
    }
}
