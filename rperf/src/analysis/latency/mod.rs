//! Why some requests are slow.

mod summary;

#[allow(unused_imports, reason = "for the reports that show requests")]
pub use self::summary::{RequestSummary, summary};
