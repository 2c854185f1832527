//! Reads who holds the locks that threads seem stuck on, which is what confirms a deadlock. It
//! cannot wait for the end of the period, since a hung command may be killed before that.

use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use rperf_common::lock::FutexSleeper;
use rustc_hash::FxHashMap;

use crate::kernel;
use crate::process::{Data, NoticedLock};
use crate::recorder::Session;
use crate::runtimes::native::waits::OwnerField;
use crate::sources::locks::sleepers::Owners;
use crate::trace::Owner;

/// A thread that keeps falling asleep in one place is noticed again sooner than this.
const STUCK_AFTER: Duration = Duration::from_millis(600);
const MOST_READ_AT_ONCE: usize = 8;
const MOST_READ_AT_THE_END: usize = 64;
const MOST_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct OwnerWatch {
    /// By the thread and the lock's address.
    sleeps: FxHashMap<(u32, u64), Sleep>,
}

struct Sleep {
    lock: NoticedLock,
    noticed: Instant,
    /// The age at which to read the owner next.
    due: Duration,
    owner: Option<Owner>,
}

impl OwnerWatch {
    pub fn notice(&mut self, lock: &NoticedLock) {
        if self.sleeps.len() >= MOST_REMEMBERED {
            self.sleeps.retain(|_, sleep| sleep.owner.is_some());
        }
        if lock.used_as.owner != OwnerField::None && self.sleeps.len() < MOST_REMEMBERED {
            let sleep = Sleep {
                lock: lock.clone(),
                noticed: Instant::now(),
                due: STUCK_AFTER,
                owner: None,
            };
            self.sleeps.insert((lock.tid, lock.call.address), sleep);
        }
    }

    pub fn poll(&mut self, session: &mut Session) {
        let due = self.sleeps.values_mut().filter(|sleep| sleep.noticed.elapsed() >= sleep.due);
        for sleep in due.take(MOST_READ_AT_ONCE) {
            sleep.read(session);
            // Nobody sleeps for a lock that is free.
            sleep.due = if sleep.owner.is_some() { 2 * sleep.due } else { Duration::MAX };
        }
    }

    /// Each lock with its owner, as read through one of its waiters.
    pub fn take(&mut self, session: &mut Session) -> Vec<(Data, Owner)> {
        self.sleeps.retain(|_, sleep| sleep.due != Duration::MAX);
        let mut sleeps = Vec::from_iter(self.sleeps.values_mut());
        sleeps.sort_by_key(|sleep| (sleep.owner.is_none(), sleep.noticed.elapsed()));
        sleeps.iter_mut().take(MOST_READ_AT_THE_END).for_each(|sleep| sleep.read(session));
        sleeps.iter().filter_map(|sleep| Some((sleep.lock.data.clone(), sleep.owner?))).collect()
    }
}

impl Sleep {
    /// Once the process has gone, the last reading stays.
    fn read(&mut self, session: &mut Session) {
        let NoticedLock { pid, tid: waiter, call, used_as, .. } = self.lock;
        let sleeper = FutexSleeper { call, pid, tid: waiter, ..Zeroable::zeroed() };
        match Owners::default().of(&sleeper, used_as.owner, session) {
            Some((tid, _)) => self.owner = Some(Owner { waiter, tid, read_at: kernel::now() }),
            None if std::fs::read_link(format!("/proc/{waiter}/exe")).is_ok() => self.owner = None,
            None => {}
        }
    }
}
