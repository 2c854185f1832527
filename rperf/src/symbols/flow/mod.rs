//! Data-flow analysis of one function's machine code: which registers and stack slots hold the
//! same value, and where each value came from.

mod graph;
mod state;
mod values;

pub use self::{
    state::{Definition, State, Symbol, Value},
    values::Values,
};
