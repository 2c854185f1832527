//! `rperf stat` and `rperf list`: counts of events, and the ratios between them.

mod capture;
mod csv;
pub mod figures;
pub mod list;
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
    report::Report,
    request::Request,
    view::{Layout, View},
};
