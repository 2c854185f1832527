//! Pure functions of a trace, which all reports share.

pub mod graph;
pub mod latency;
pub mod locks;
pub mod rollup;
#[cfg(test)]
mod simulator;
pub mod turns;
pub mod why;

pub use self::why::why;
