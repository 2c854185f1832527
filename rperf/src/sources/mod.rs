//! Where measurements come from. A source gathers raw totals, and names nothing.

pub mod clock;
pub mod commands;
pub mod counters;
pub mod holdings;
pub mod locks;
pub mod memory;
pub mod perf_data;
pub mod profile;
pub mod residency;
pub mod scheduler;
pub mod sockets;
pub mod tasks;
