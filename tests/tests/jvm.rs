//! Java programs, and other JITs: their frames and their locks.
