//! What has been seen of who waits in one place, and of who ends those waits.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::runtimes::native::handoff::Handoff;

const MOST_THREADS: usize = 1024;
/// A thread that waits again within this part of its next wait's length was woken in vain.
const IN_VAIN: u64 = 10;
/// A waker that worked alone was awake for about as long as the others waited: at most this much.
const AWAKE_IF_ALONE: f64 = 1.3;

/// What has been seen of one group of waits. Times are those that the samples stand for.
#[derive(Default)]
pub struct Evidence {
    waiters: FxHashMap<u32, Waiter>,
    wakers: FxHashMap<u32, Waker>,
    pub(super) waited_ns: f64,
    /// Of waits that followed straight on another.
    pub(super) in_vain_ns: f64,
    /// The waiting that threads ended, and the part of it whose waker's code is no release.
    pub(super) woken_ns: f64,
    pub(super) no_release_ns: f64,
    /// The waits are on several objects, as where each thread has a futex of its own.
    pub is_scattered: bool,
    /// Only `why` has samples.
    pub(super) awaited_code: Option<AwaitedCode>,
    /// Looks at the threads while some waited, and those at which the rest only polled for events.
    pub(super) looks: u32,
    pub(super) polling_looks: u32,
}

/// What the clock's samples show of the code that ran while others waited for it.
#[derive(Clone, Copy)]
pub struct AwaitedCode {
    /// How many samples are in that code.
    pub samples: usize,
    /// The share of them that are of waiters, other than the thread that is awaited most.
    pub by_waiters: f64,
    /// The share of those at which another thread was in that code too.
    pub overlapping: f64,
    /// The share of all at which most waiters were in it at once. `None` with too few CPUs for that.
    pub crowded: Option<f64>,
}

#[derive(Default)]
struct Waiter {
    address: u64,
    /// The first thread that woke it, and whether any other has.
    waker: Option<u32>,
    has_several_wakers: bool,
}

#[derive(Default)]
pub(super) struct Waker {
    pub wakes: u64,
    pub ended_ns: f64,
    /// Of `ended_ns`, the part for which it had been awake, as a holder is.
    pub held_ns: f64,
    /// Ended in a way that fits a barrier too.
    pub broadcast_ns: f64,
    /// Of `held_ns`, the part that ended for a crowd at once, as a serial phase does too.
    pub crowd_ns: f64,
}

pub struct Wake {
    pub waker: u32,
    pub waiter: u32,
    /// The waiting that the sample stands for, and one waiter's part of the actual wake.
    pub weight_ns: u64,
    pub each_ns: u64,
    /// Since the waker's own last wait.
    pub awake_ns: u64,
    pub kind: WakeKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WakeKind {
    /// Its code shows that it hands out work, passes a signal on or ends a phase.
    NoRelease,
    /// The function in which the others wait wakes all of them.
    Broadcast,
    Other,
}

impl WakeKind {
    pub fn of(handoff: Handoff, wakes_several: bool) -> Self {
        match handoff {
            Handoff::Work | Handoff::Barrier | Handoff::Relay => Self::NoRelease,
            Handoff::InOneFunction if wakes_several => Self::Broadcast,
            Handoff::InOneFunction | Handoff::Unknown => Self::Other,
        }
    }
}

impl Evidence {
    /// `awake_ns` is the time between the thread's last wait and this one.
    pub fn add_wait(
        &mut self,
        tid: u32,
        address: u64,
        weight_ns: u64,
        each_ns: u64,
        awake_ns: u64,
    ) {
        if self.waiters.len() < MOST_THREADS {
            self.waiters.entry(tid).or_default().address = address;
        }
        self.waited_ns += weight_ns as f64;
        if awake_ns < each_ns / IN_VAIN {
            self.in_vain_ns += weight_ns as f64;
        }
    }

    pub fn add_wake(&mut self, wake: &Wake) {
        self.woken_ns += wake.weight_ns as f64;
        if wake.kind == WakeKind::NoRelease {
            self.no_release_ns += wake.weight_ns as f64;
            return;
        }
        if self.wakers.len() >= MOST_THREADS && !self.wakers.contains_key(&wake.waker) {
            return;
        }
        if self.waiters.contains_key(&wake.waker)
            && let Some(waiter) = self.waiters.get_mut(&wake.waiter)
        {
            waiter.has_several_wakers |= *waiter.waker.get_or_insert(wake.waker) != wake.waker;
        }
        // A wait may have lasted for a turn of each of the others, and each took as long again to wake.
        let (threads, each_ns) = (self.waiters.len().max(2) as f64, wake.each_ns.max(1) as f64);
        let held_ns =
            wake.weight_ns as f64 * (2.0 * wake.awake_ns as f64 * threads / each_ns).min(1.0);
        // At a barrier the others have worked for a part of the time that the last one was awake.
        let ran_alone = (wake.awake_ns as f64) < AWAKE_IF_ALONE * each_ns;
        let waker = self.wakers.entry(wake.waker).or_default();
        waker.wakes += 1;
        waker.ended_ns += wake.weight_ns as f64;
        match wake.kind {
            WakeKind::Broadcast if !ran_alone => waker.broadcast_ns += held_ns,
            WakeKind::Broadcast if threads > 2.0 => {
                (waker.held_ns, waker.crowd_ns) =
                    (waker.held_ns + held_ns, waker.crowd_ns + held_ns);
            }
            _ => waker.held_ns += held_ns,
        }
    }

    pub fn add_look(&mut self, is_polling: bool) {
        self.looks += 1;
        self.polling_looks += u32::from(is_polling);
    }

    /// Each waiter's thread id, and the futex that it last slept on.
    pub fn waiters(&self) -> impl Iterator<Item = (u32, u64)> {
        self.waiters.iter().map(|(tid, waiter)| (*tid, waiter.address))
    }

    /// What the threads that also wait here did as wakers.
    pub(super) fn of_fellows(&self) -> Waker {
        let fellows = self.wakers.iter().filter(|(tid, _)| self.waiters.contains_key(tid));
        fellows.fold(Waker::default(), |sum, (_, waker)| Waker {
            wakes: sum.wakes + waker.wakes,
            ended_ns: sum.ended_ns + waker.ended_ns,
            held_ns: sum.held_ns + waker.held_ns,
            broadcast_ns: sum.broadcast_ns + waker.broadcast_ns,
            crowd_ns: sum.crowd_ns + waker.crowd_ns,
        })
    }

    /// False for the stages of a pipeline, which run the same code and each wake only the next.
    pub(super) fn goes_round(&self) -> bool {
        let waker_of = |tid: &u32| self.waiters.get(tid)?.waker;
        let mut seen = FxHashSet::default();
        let mut is_in_ring = |start: &u32| {
            let path = std::iter::successors(Some(*start), waker_of);
            let path: Vec<_> = path.take_while(|tid| seen.insert(*tid)).collect();
            path.last().and_then(waker_of).is_some_and(|next| path.contains(&next))
        };
        self.waiters.iter().any(|(tid, waiter)| waiter.has_several_wakers || is_in_ring(tid))
    }

    /// Halves the weight of all that was seen. False once nothing is left.
    pub fn fade(&mut self) -> bool {
        for ns in
            [&mut self.waited_ns, &mut self.in_vain_ns, &mut self.woken_ns, &mut self.no_release_ns]
        {
            *ns /= 2.0;
        }
        (self.looks, self.polling_looks) = (self.looks / 2, self.polling_looks / 2);
        self.wakers.retain(|_, waker| {
            (waker.held_ns, waker.broadcast_ns) = (waker.held_ns / 2.0, waker.broadcast_ns / 2.0);
            waker.crowd_ns /= 2.0;
            (waker.wakes, waker.ended_ns) = (waker.wakes / 2, waker.ended_ns / 2.0);
            waker.wakes > 0
        });
        if self.waiters.len() >= MOST_THREADS {
            self.waiters.clear();
        }
        self.waited_ns >= 1e6
    }
}
