//! `rperf why`: every core that the target could have used, given to useful work or to one cause.

mod merge;
pub mod outlook;
mod output;
mod page;
pub mod report;
pub mod sites;
pub mod table;
mod watch;

pub use self::report::Report;
pub use self::watch::record;
pub use crate::trace::Grouping;
