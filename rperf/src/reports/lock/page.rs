//! The page of a lock report.
