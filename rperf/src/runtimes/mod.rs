//! What rperf knows of the runtimes that programs are built on, a folder for each.

pub mod native;
