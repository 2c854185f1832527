//! What a lock is, and what to call it.

pub mod kernel;
pub mod user;

use crate::report::Site;

/// The name of a lock that has none of its own.
fn after_function(taker: Option<&Site>, kind: &str) -> String {
    match taker.and_then(|site| site.function.as_deref()) {
        Some(function) => format!("{function}()"),
        None => format!("(unnamed {kind})"),
    }
}
