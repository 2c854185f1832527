//! The stacks of a c2c report.
