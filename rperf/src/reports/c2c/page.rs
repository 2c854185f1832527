//! The page of a c2c report.
