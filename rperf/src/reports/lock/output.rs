//! A lock report in each format.
