//! `rperf scale`: a command's speedup on more and more CPUs, and where the rest goes.

mod bandwidth;
mod chart;
mod command;
mod curve;
mod findings;
mod forecast;
mod gap;
mod inflation;
mod measure;
mod output;
mod page;
mod plan;
mod report;
mod table;
mod words;

pub use self::{measure::measure, plan::Request, report::Report};
