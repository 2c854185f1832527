//! `rperf lock`: what threads wait for, and who made them wait.

pub mod analyse;
mod cost;
mod findings;
pub mod flags;
pub mod identity;
pub mod live;
pub mod name;
mod output;
mod page;
mod profiles;
pub mod recording;
pub mod report;
mod separated;
pub mod table;
mod view;
mod watch;

pub use self::report::Report;
pub use self::view::{Field, View};
pub use crate::sources::locks::Options;
pub use watch::{Watch, watch};
