//! What gates and comparisons see in a c2c report.
