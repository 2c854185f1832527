//! Counting events with `perf_event_open`: for `rperf stat`, and beside other measurements.
//!
//! Text is parsed (`syntax`), looked up (`catalog`), opened (`set`), read and scaled (`tally`),
//! and given its ratios (`metrics`).

mod busy_time;
pub mod catalog;
pub mod event;
mod joined;
pub mod matching;
pub mod metrics;
pub mod names;
mod refusal;
pub mod set;
mod spot;
mod syntax;
pub mod tally;
mod topdown;
mod window;

pub use self::joined::{cpu_time_ns, merge, summary};
pub use self::spot::Spot;
pub use self::window::{Counters, probe_pmu};
