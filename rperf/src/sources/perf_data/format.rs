//! What all parts of the format share.

use anyhow::anyhow;

use crate::kernel::record::until_nul;

/// The kinds of record that perf adds to the kernel's.
pub mod kind {
    pub const ATTR: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
    /// Far above any that is defined.
    pub const IMPOSSIBLE: u32 = 256;
}

pub fn damaged(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("it is damaged: {cause}; copy or record it again")
}

pub fn cut_short(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("it is cut short (truncated): {cause}; copy or record it again")
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(bytes)).into_owned()
}
