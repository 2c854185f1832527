//! What a lock is, and what to call it.

pub mod kernel;
pub mod user;

use crate::process::NamedFrame;
use crate::report::Site;

/// The site of a kernel's or a user's stack, given leaf first.
pub fn site(frames: &[NamedFrame], comm: Option<String>) -> Site {
    match frames.first().and_then(|leaf| leaf.frame.dso.as_deref()) {
        Some("[kernel]") => kernel::site(frames.iter().map(|named| &*named.frame.function), comm),
        _ => user::site(frames, comm),
    }
}

/// The name of a lock that has none of its own.
fn after_function(taker: Option<&Site>, kind: &str) -> String {
    match taker.and_then(|site| site.function.as_deref()) {
        Some(function) => format!("{function}()"),
        None => format!("(unnamed {kind})"),
    }
}
