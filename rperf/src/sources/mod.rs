//! Where measurements come from. A source gathers raw totals, and names nothing.

pub mod clock;
pub mod counters;
pub mod locks;
pub mod memory;
pub mod perf_data;
pub mod profile;
pub mod scheduler;
