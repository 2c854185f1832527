//! When goroutines wait for a lock, and how many. Only their total is known, so it is spread over
//! the instants at which the lock's holder runs, or at which nothing does.

use super::grid::Grid;
use super::waits::Waits;
use crate::trace::{CpuState, GoroutineLock};

pub struct Queue<'a> {
    pub lock: &'a GoroutineLock,
    /// By instant.
    pub is_held: Vec<bool>,
    /// While it is held.
    pub goroutines: f64,
}

/// `is_still` says by instant whether none of the subject's threads runs.
pub fn queues<'a>(waits: &Waits<'a>, grid: Grid, is_still: &[bool]) -> Vec<Queue<'a>> {
    let trace = waits.trace;
    let queue = |lock: &'a GoroutineLock| {
        let mut is_held = is_still.to_vec();
        for (_, sample) in waits.samples() {
            if sample.state == CpuState::Calling(lock.resource)
                || trace.runs_in_holder(sample, lock)
            {
                let half = trace.sample_ns / 2;
                is_held[grid.within(sample.time.saturating_sub(half), sample.time + half)]
                    .fill(true);
            }
        }
        let held_ns = is_held.iter().filter(|it| **it).count() as u64 * grid.step_ns();
        Queue { lock, is_held, goroutines: lock.waited_ns as f64 / held_ns.max(1) as f64 }
    };
    trace.goroutine_locks.iter().map(queue).collect()
}
