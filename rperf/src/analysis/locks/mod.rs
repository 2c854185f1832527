//! What the trace tells of locks.

mod held;
mod releases;
mod rows;

pub use self::held::{Held, held};
pub use self::releases::{Release, releases};
pub use self::rows::report;
use crate::trace::Trace;

/// The index of the complete window of the schedule in which a wait that ends at `time` does.
pub fn complete_window(trace: &Trace, time: u64) -> Option<usize> {
    let windows = &trace.schedule.complete;
    let index = windows.partition_point(|window| window.end < time);
    windows.get(index).filter(|window| window.start <= time).map(|_| index)
}
