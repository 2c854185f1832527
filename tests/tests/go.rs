//! Go programs: their frames and their locks.
