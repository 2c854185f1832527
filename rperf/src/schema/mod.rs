//! What all reports have in common. A report is a plain value that holds everything that was
//! learned, already named; its JSON is also the saved recording.

mod address;
pub mod counter;
mod header;
mod kind;
mod site;

pub use {
    address::Address,
    header::{Header, Host},
    kind::Kind,
    site::{Frame, Site},
};
