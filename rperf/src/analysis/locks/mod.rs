//! The analysis of locks.
