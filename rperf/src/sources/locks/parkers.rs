//! Locks whose waiters each sleep on a futex of their own, as Abseil's and parking_lot's do. Only
//! a waiter's stack tells what it waited for, so its waker is kept until that stack has come.

use rustc_hash::FxHashMap;

use super::classified::Known;
use super::totals::{Role, StackSample, Totals};
use crate::process::Processes;
use crate::runtimes::native::handoff::is_unlock;
use crate::runtimes::native::waits::Class;

#[derive(Default)]
pub struct Parkers {
    /// By the id of the futex that was woken.
    wakers: FxHashMap<u64, Waker>,
}

struct Waker {
    sample: StackSample,
    time: u64,
    /// The id of the lock to blame it for if the wait is not sampled: that of the one before.
    likely_lock: Option<u64>,
}

impl Parkers {
    pub fn add_waker(
        &mut self,
        parker: &Known,
        sample: StackSample,
        time: u64,
        processes: &Processes,
        totals: &mut Totals,
    ) {
        let is_lock = matches!(parker.futex.used_as.class, Class::Lock(_));
        let likely_lock = (is_lock == is_unlock(&sample.thread.stack, processes))
            .then(|| parker.identity.parked_in(&parker.futex.waiter.stack).id());
        let earlier = self.wakers.insert(parker.identity.id(), Waker { sample, time, likely_lock });
        earlier.into_iter().for_each(|waker| waker.blame(totals));
    }

    /// `time` is the wait's end.
    pub fn add_waiter(
        &mut self,
        parker: &Known,
        sample: &StackSample,
        time: u64,
        totals: &mut Totals,
    ) {
        let lock = parker.identity.parked_in(&sample.thread.stack);
        totals.add_sampled_wait(lock, &parker.futex, sample);
        if let Some(mut waker) = self.wakers.remove(&parker.identity.id()) {
            if time.saturating_sub(waker.time) <= sample.weight.ns / sample.weight.waits.max(1) {
                waker.likely_lock = Some(lock.id());
            }
            waker.blame(totals);
        }
    }

    pub fn flush(&mut self, totals: &mut Totals) {
        self.wakers.drain().for_each(|(_, waker)| waker.blame(totals));
    }
}

impl Waker {
    fn blame(self, totals: &mut Totals) {
        if let Some(lock) = self.likely_lock {
            totals.add_stack(lock, Role::Holder, &self.sample);
        }
    }
}
