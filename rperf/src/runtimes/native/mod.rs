//! C, C++ and Rust, and the C library under every other runtime.

pub mod library;
pub mod sites;
pub mod waits;
pub mod words;
