//! Tests of script tasks.
