//! `rperf why`: every core that the target could have used, given to useful work or to one cause.

mod analyse;
mod conclusion;
mod fix;
mod merge;
mod name;
mod output;
mod page;
mod period;
pub mod report;
mod sites;
pub mod table;
mod timeline;
mod watch;

pub use self::period::Grouping;
pub use self::report::Report;
pub use self::watch::{Options, Watch, measure};
