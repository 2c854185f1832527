//! Formats, saving, comparisons and gates, for any kind of report. A kind implements [`Report`].

pub mod csv;
pub mod destination;
pub mod diff;
pub mod document;
pub mod finding;
pub mod gate;
pub mod html;
pub mod json;
pub mod pprof;
pub mod profile;
mod report;
pub mod statistics;
pub mod style;
pub mod table;
pub mod timeline;
pub mod values;

pub use self::report::{DISTURBING_SHARE, Format, NoFlags, Report};
