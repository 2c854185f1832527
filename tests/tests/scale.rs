//! `rperf scale`.
