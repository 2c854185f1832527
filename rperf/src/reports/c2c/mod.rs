//! `rperf c2c`: the cache lines that cores fight over.

mod advice;
pub mod capture;
mod csv;
pub mod live;
mod merge;
mod naming;
pub mod picture;
pub mod recording;
pub mod report;
mod table;
#[cfg(test)]
mod tests;
mod verdict;
pub mod view;
