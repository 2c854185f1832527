//! Memory accesses. The software and hardware engines, and `perf.data`, feed [`access::Access`]
//! records to one [`accumulator::Accumulator`].

pub mod access;
pub mod accumulator;
pub mod data_source;
pub mod hardware;
pub mod latency;
pub mod overlap;
pub mod sampled;
pub mod software;
pub mod write_rate;
