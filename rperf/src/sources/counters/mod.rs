//! Counting events with `perf_event_open`: for `rperf stat`, and beside other measurements.
//!
//! Text is parsed (`syntax`), looked up (`catalog`), opened (`set`), read and scaled (`tally`),
//! and given its ratios (`metrics`).

mod budget;
mod busy_time;
pub mod catalog;
pub mod event;
pub mod metrics;
pub mod names;
mod refusal;
mod scope;
pub mod set;
mod support;
mod syntax;
pub mod tally;
mod topdown;
mod totals;
mod window;

pub use self::scope::EventScope;
pub use self::support::{can_count, probe_pmu};
pub use self::totals::{cpu_time_ns, merge, summary};
pub use self::window::{Counters, software_counters};
