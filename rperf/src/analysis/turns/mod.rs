//! The analysis of turns.
