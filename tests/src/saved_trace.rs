//! A trace's file, read without rperf's own code.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

const FIRST_LINE: &[u8] = b"rperf.trace/1\n";

pub struct SavedTrace {
    pub fields: Value,
    /// The runs, waits, samples, requests and calls.
    pub lists: [Vec<Value>; 5],
}

impl SavedTrace {
    pub fn read(path: &Path) -> Result<Self> {
        let file = fs::read(path)?;
        let packed = file.strip_prefix(FIRST_LINE).context("not a trace")?;
        let length = zstd_safe::get_frame_content_size(packed).ok().flatten();
        let mut plain = Vec::with_capacity(length.context("no length")? as usize);
        zstd_safe::decompress(&mut plain, packed).ok().context("not zstd")?;
        let (fields, lists): (String, _) = rmp_serde::from_slice(&plain)?;
        Ok(Self { fields: serde_json::from_str(&fields)?, lists })
    }

    /// `plain` is the MessagePack of the fields and the lists.
    pub fn write(plain: &[u8], path: &Path) -> Result<()> {
        let mut packed = Vec::with_capacity(zstd_safe::compress_bound(plain.len()));
        zstd_safe::compress(&mut packed, plain, 1).ok().context("cannot compress")?;
        Ok(fs::write(path, [FIRST_LINE, &packed].concat())?)
    }
}
