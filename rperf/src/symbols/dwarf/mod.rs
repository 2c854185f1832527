//! A binary's DWARF: source lines, inlined calls, variables and types.
//!
//! Only the units that a question leads to are read, a page at a time, so the cost follows the
//! size of the report and not that of the debug info.

mod debug_info;
mod die;
mod function;
mod lines;
mod outline;
mod section;
mod split;
mod unit;

pub use self::{
    debug_info::DebugInfo,
    die::{Die, Language},
    function::{Local, SourceFrame},
    section::Reader,
    split::SplitFiles,
};
