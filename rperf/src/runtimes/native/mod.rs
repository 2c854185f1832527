//! C, C++ and Rust, and the C library under every other runtime.

pub mod frames;
pub mod handoff;
pub mod library;
pub mod sites;
pub mod waits;
pub mod words;
mod wrappers;

pub struct Native;
