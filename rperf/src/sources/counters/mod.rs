//! Counting events with `perf_event_open`: for `rperf stat`, and beside other measurements.
//!
//! Text is parsed (`syntax`), looked up (`catalog`), opened (`set`), read and scaled (`tally`),
//! and given its ratios (`metrics`).

mod busy_time;
pub mod catalog;
pub mod event;
mod join;
mod joined;
pub mod matching;
pub mod metrics;
pub mod names;
mod refusal;
pub mod set;
mod spot;
mod syntax;
pub mod tally;

pub use self::{
    join::{Join, probe_pmu},
    joined::{cpu_time_ns, merge, summary},
    spot::Spot,
};
