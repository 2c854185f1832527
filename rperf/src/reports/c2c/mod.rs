//! `rperf c2c`: the cache lines that cores fight over.

mod advice;
pub mod capture;
mod csv;
mod findings;
pub mod flags;
pub mod live;
mod merge;
mod naming;
mod output;
mod page;
pub mod picture;
mod profiles;
pub mod recording;
pub mod report;
mod table;
#[cfg(test)]
mod tests;
mod verdict;
pub mod view;
