//! The analysis of latency.
