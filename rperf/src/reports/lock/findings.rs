//! What gates and comparisons see in a lock report.
