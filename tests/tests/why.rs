//! `rperf why`.
