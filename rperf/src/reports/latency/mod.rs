//! `rperf latency`: why some requests are slow, and what stalls threads.

mod merge;
mod output;
mod page;
pub mod report;
pub mod table;
mod watch;

pub use self::report::Report;
pub use self::watch::record;
