//! `rperf bench`: what the memory system can do, by thread, node and core.

pub mod bindings;
mod control;
mod convergence;
pub mod cores;
mod crew;
mod findings;
pub mod flags;
mod free_memory;
mod heat_map;
mod interrupt;
mod latency;
pub mod loops;
mod machine;
pub mod matrix;
mod memory;
mod output;
mod page;
mod placement;
pub mod plan;
mod progress;
pub mod report;
mod run;
pub mod suite;
pub mod sweep;
mod table;
mod worker;

pub use {machine::Machine, run::measure};
