//! Two reports side by side: what got better, got worse, came and went.

mod compare;
mod model;
pub mod output;
mod page;
mod table;

pub use self::{compare::Saved, model::Diff, output::View};
