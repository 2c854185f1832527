//! Python programs: their frames and their locks.
