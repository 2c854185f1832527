//! `rperf c2c`: the cache lines that cores fight over.

mod advice;
pub mod capture;
mod cost;
mod csv;
mod findings;
pub mod flags;
mod grouping;
mod labels;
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
mod unlisted;
mod verdict;
pub mod view;
