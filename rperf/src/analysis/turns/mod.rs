//! Tells a wait for a turn from a wait for work, where the primitive does not: a program may build
//! a lock from a condition variable, a semaphore, a channel or a bare futex.
//!
//! `lock` fills an [`Evidence`] from its sampled waits and wake-ups, and `why` from the trace. The
//! same [`rules`] judge both.

mod evidence;
mod from_samples;
mod from_trace;
mod rules;

pub use self::evidence::{Evidence, Wake, WakeKind};
pub use self::from_trace::classify;
pub use self::rules::Verdict;
