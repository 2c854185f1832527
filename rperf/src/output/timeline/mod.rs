//! A trace over time: a file for Perfetto, and lanes for a page.

mod actors;
mod lanes;
mod perfetto;

pub use self::{lanes::lanes, perfetto::perfetto};

/// A slice that a report adds to the timeline. Those of one track may nest or overlap.
#[derive(Clone, Debug, Default)]
pub struct Mark {
    pub track: String,
    pub name: String,
    /// From the start of the trace's window.
    pub start_ns: u64,
    pub end_ns: u64,
    pub details: Vec<(&'static str, String)>,
}
