//! The kinds of report. Each owns its model, analysis, table, page and findings.

pub mod bench;
pub mod c2c;
pub mod lock;
pub mod stat;
