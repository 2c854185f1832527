//! `rperf scale`: a command's speedup on more and more CPUs, and where the rest goes.

mod chart;
mod command;
mod curve;
mod findings;
mod forecast;
mod measure;
mod output;
mod page;
mod plan;
mod report;
mod table;

pub use self::{measure::measure, plan::Request, report::Report};
