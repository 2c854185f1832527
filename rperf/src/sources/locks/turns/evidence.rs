//! Tells a wait for a turn from a wait for work, by who ends it.
//!
//! Threads that take turns wake each other: whoever wakes a waiter also waits there at other
//! times, and was awake while the others waited. A pool's workers are woken by a producer, or by a
//! worker that has only just been woken itself. A barrier wakes all at once, and all go on.

use rustc_hash::{FxHashMap, FxHashSet};

/// The share of the waiting that those who take turns must have ended.
const LEAST_SHARE: f64 = 0.55;
/// At least this part of the waits' time is taken to come before the wake, and not after it.
const ASLEEP: f64 = 0.7;
const LEAST_WAKES: u64 = 3;
const MOST_THREADS: usize = 1024;
/// A thread that waits again within this part of its next wait's length was woken in vain.
const IN_VAIN: u64 = 10;

/// What has been seen of one group of waits. Times are those that the samples stand for.
#[derive(Default)]
pub struct Evidence {
    waiters: FxHashMap<u32, Waiter>,
    wakers: FxHashMap<u32, Waker>,
    waited_ns: f64,
    in_vain_ns: f64,
    woken_ns: f64,
    /// Looks at the threads while some waited, and those at which the rest only polled for events.
    looks: u32,
    polling_looks: u32,
}

#[derive(Default)]
struct Waiter {
    address: u64,
    /// The first thread that woke it, and whether any other has.
    waker: Option<u32>,
    has_several_wakers: bool,
}

#[derive(Default)]
struct Waker {
    wakes: u64,
    held_ns: f64,
    /// Ended in a way that fits a barrier too.
    broadcast_ns: f64,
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
        if wake.kind == WakeKind::NoRelease || self.wakers.len() >= MOST_THREADS {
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
        // At a barrier the other thread has worked for a part of that time too.
        let ran_alone = threads == 2.0 && (wake.awake_ns as f64) < 1.3 * each_ns;
        let waker = self.wakers.entry(wake.waker).or_default();
        waker.wakes += 1;
        match wake.kind {
            WakeKind::Broadcast if !ran_alone => waker.broadcast_ns += held_ns,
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

    /// Whether the threads wake each other as holders do.
    pub fn has_holders(&self) -> bool {
        let peers = self.wakers.iter().filter(|(tid, _)| self.waiters.contains_key(tid));
        // After a lock's broadcast, all but one have to wait again.
        let is_herd = self.in_vain_ns > self.waited_ns / 3.0;
        let (wakes, held_ns) = peers.fold((0, 0.0), |(wakes, ns), (_, waker)| {
            (
                wakes + waker.wakes,
                ns + waker.held_ns + if is_herd { waker.broadcast_ns } else { 0.0 },
            )
        });
        wakes >= LEAST_WAKES && held_ns > LEAST_SHARE * self.woken_ns.max(ASLEEP * self.waited_ns)
    }

    /// Whether the thread that the others wait behind is often just waiting for events.
    pub fn has_polling_leader(&self) -> bool {
        self.polling_looks > self.looks / 5
    }

    /// False for the stages of a pipeline, which run the same code and each wake only the next.
    pub fn goes_round(&self) -> bool {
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
        for ns in [&mut self.waited_ns, &mut self.in_vain_ns, &mut self.woken_ns] {
            *ns /= 2.0;
        }
        (self.looks, self.polling_looks) = (self.looks / 2, self.polling_looks / 2);
        self.wakers.retain(|_, waker| {
            (waker.held_ns, waker.broadcast_ns) = (waker.held_ns / 2.0, waker.broadcast_ns / 2.0);
            waker.wakes /= 2;
            waker.wakes > 0
        });
        if self.waiters.len() >= MOST_THREADS {
            self.waiters.clear();
        }
        self.waited_ns >= 1e6
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Thread `n` is woken by `waker(n)` after `each_ns`, and was itself awake for `awake_ns`.
    fn rounds(
        threads: u32,
        waker: impl Fn(u32) -> u32,
        times: [u64; 2],
        kind: WakeKind,
    ) -> Evidence {
        let ([each_ns, awake_ns], mut evidence) = (times, Evidence::default());
        for waiter in (0..threads).cycle().take(10 * threads as usize) {
            let waker = waker(waiter);
            evidence.add_wake(&Wake { waker, waiter, weight_ns: each_ns, each_ns, awake_ns, kind });
            evidence.add_wait(waiter, 0, each_ns, each_ns, awake_ns);
        }
        evidence
    }

    #[test]
    fn a_queue_of_any_length_takes_turns() {
        for threads in [2, 8, 512] {
            let times = [u64::from(threads - 1) * MS, MS];
            let queue = rounds(threads, |tid| (tid + 1) % threads, times, WakeKind::Other);
            assert!(queue.has_holders() && queue.goes_round(), "{threads}");
        }
    }

    #[test]
    fn pools_relays_barriers_and_pipelines_do_not() {
        let next = |tid| (tid + 1) % 8;
        assert!(!rounds(8, |_| 99, [MS, MS], WakeKind::Other).has_holders());
        assert!(!rounds(8, next, [40 * MS, MS / 20], WakeKind::Other).has_holders());
        assert!(!rounds(8, next, [MS, 3 * MS], WakeKind::Broadcast).has_holders());
        assert!(!rounds(8, next, [MS, MS], WakeKind::NoRelease).has_holders());
        assert!(!rounds(8, |tid| tid + 1, [MS, MS], WakeKind::Other).goes_round());
    }
}
