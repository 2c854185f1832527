//! `rperf scale`: a command's speedup on more and more CPUs, and where the rest goes.

mod bandwidth;
mod ceiling;
mod command;
mod confinement;
mod curve;
mod findings;
mod forecast;
mod gap;
mod inflation;
mod input;
mod measure;
mod metric;
mod output;
mod page;
mod plan;
mod report;
mod table;
mod tail;
mod words;

pub use self::{measure::measure, plan::Request, report::Report};
