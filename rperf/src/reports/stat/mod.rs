//! `rperf stat` and `rperf list`: counts of events, and the ratios between them.

mod capture;
mod csv;
mod figures;
mod findings;
mod flags;
pub mod list;
mod output;
mod page;
mod report;
mod request;
mod rows;
mod script;
mod table;
#[cfg(test)]
mod tests;
mod view;

pub use self::{
    capture::capture,
    flags::LayoutArgs,
    report::Report,
    request::Request,
    view::{Layout, View},
};
