//! The stacks of a lock report.
