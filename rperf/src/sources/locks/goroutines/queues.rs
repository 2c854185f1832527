//! Who sleeps on which semaphore. As for any lock, a release is blamed for all the waiting since
//! the release before it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::sources::locks::totals::{Futex, Identity, ThreadStack, Weight};

pub struct Lock {
    pub identity: Identity,
    pub futex: Futex,
}

pub struct Sleeper {
    pub lock: Rc<Lock>,
    pub goroutine: u64,
    pub since_ns: u64,
    /// It was found asleep, so it has waited for longer.
    pub was_found: bool,
    pub thread: ThreadStack,
    /// The thread that it last ran on, or zero.
    pub tid: u32,
    pub cgroup: u64,
}

#[derive(Default)]
struct Queue {
    sleepers: u64,
    released_ns: u64,
    /// The sum of the times since which nobody has been blamed for each sleeper.
    unblamed_since: u128,
}

#[derive(Default)]
pub struct Queues {
    /// By the address of their `sudog`.
    sleepers: FxHashMap<u64, Sleeper>,
    /// By lock id.
    queues: FxHashMap<u64, Queue>,
}

impl Queues {
    pub fn sleepers(&self) -> impl ExactSizeIterator<Item = &Sleeper> {
        self.sleepers.values()
    }

    pub fn sleep(&mut self, id: u64, sleeper: Sleeper) {
        self.remove(id);
        let queue = self.queues.entry(sleeper.lock.identity.id()).or_default();
        queue.sleepers += 1;
        queue.unblamed_since += u128::from(sleeper.since_ns.max(queue.released_ns));
        self.sleepers.insert(id, sleeper);
    }

    /// The sleeper, and the waiting that its waker is to blame for.
    pub fn wake(&mut self, id: u64, now_ns: u64) -> Option<(Sleeper, Weight)> {
        let sleeper = self.sleepers.get(&id).filter(|sleeper| sleeper.since_ns <= now_ns)?;
        let queue = self.queues.get_mut(&sleeper.lock.identity.id())?;
        queue.released_ns = queue.released_ns.max(now_ns);
        let all_now = u128::from(queue.sleepers) * u128::from(queue.released_ns);
        let ns = all_now.saturating_sub(std::mem::replace(&mut queue.unblamed_since, all_now));
        let blame = Weight { waits: queue.sleepers, ns: ns as u64 };
        Some((self.remove(id)?, blame))
    }

    fn remove(&mut self, id: u64) -> Option<Sleeper> {
        let sleeper = self.sleepers.remove(&id)?;
        let lock = sleeper.lock.identity.id();
        let queue = self.queues.get_mut(&lock)?;
        queue.sleepers -= 1;
        queue.unblamed_since =
            queue.unblamed_since.saturating_sub(sleeper.since_ns.max(queue.released_ns).into());
        if queue.sleepers == 0 {
            self.queues.remove(&lock);
        }
        Some(sleeper)
    }

    pub fn clear(&mut self) -> impl Iterator<Item = Sleeper> + use<> {
        std::mem::take(self).sleepers.into_values()
    }
}
