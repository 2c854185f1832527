//! What the trace tells of user space's locks.

mod releases;
mod rows;

pub use self::releases::{Release, releases};
pub use self::rows::report;
use crate::trace::{SiteId, Trace, Wait};

/// The start of the complete part of the schedule that `time` is in, if it is in one.
pub fn complete_since(trace: &Trace, time: u64) -> Option<u64> {
    let parts = &trace.schedule.complete;
    let part = parts.get(parts.partition_point(|part| part.end < time))?;
    (part.start <= time).then_some(part.start)
}

pub fn wakers_site(_: &Wait) -> Option<SiteId> {
    None
}
