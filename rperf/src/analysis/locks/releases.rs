//! Charges the waiting on one queue to the wake-ups that end it.
//!
//! A wake-up is charged with all the waiting since the one before it, as the lock probes do. So a
//! long hold is blamed for everyone who queued behind it, and a thread that passes the lock
//! straight on is blamed for next to nothing.

use crate::trace::Wait;
use crate::trace::schedule::Waker;

/// A wake-up by a thread.
pub struct Release<'a> {
    /// The wait that it ended.
    pub wait: &'a Wait,
    pub waker: u32,
    /// How many were waiting, and for how long together since the release before.
    pub waiters: u64,
    pub caused_ns: u64,
}

/// `waits` are those of one queue. The releases are in order of time.
pub fn releases<'a>(waits: &[&'a Wait]) -> Vec<Release<'a>> {
    let ends = waits.iter().map(|wait| (wait.woken, Some(*wait)));
    let mut events = Vec::from_iter(waits.iter().map(|wait| (wait.start, None)).chain(ends));
    events.sort_by_key(|(time, ended)| (*time, ended.is_some()));
    let (mut waiters, mut unblamed_ns, mut before, mut all) = (0u64, 0u64, 0, Vec::new());
    for (time, ended) in events {
        unblamed_ns += waiters * (time - std::mem::replace(&mut before, time));
        let Some(wait) = ended else {
            waiters += 1;
            continue;
        };
        if let Waker::Thread(waker) = wait.waker {
            all.push(Release { wait, waker, waiters, caused_ns: std::mem::take(&mut unblamed_ns) });
        } else {
            // A wait that timed out is nobody's fault.
            let released = all.last().map_or(0, |last: &Release| last.wait.woken);
            unblamed_ns = unblamed_ns.saturating_sub(time - wait.start.max(released).min(time));
        }
        waiters = waiters.saturating_sub(1);
    }
    all
}
