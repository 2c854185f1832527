//! The exact figures of each lock.

use aya_ebpf::helpers::generated::bpf_get_current_cgroup_id;
use rperf_common::cpu::{Cpu, Loss};
use rperf_common::histogram::{BUCKETS, bucket_of};
use rperf_common::key::key_of;
use rperf_common::lock::*;
use rperf_common::shared::Shared;

use super::maps::{LOCK_SETTINGS, LOCKS, claim_within};
use super::probe::Probe;
use super::slab;
use crate::atomic::Atomic;
use crate::opaque::{hidden, is_zero};
use crate::{scope, setting};

/// The waits in one generation after which a lock gets a tally on each CPU that waits for it.
const HOT_AFTER: u64 = 128;

/// The running thread's, or zero unless cgroups are told apart.
#[inline(always)]
pub fn cgroup() -> u64 {
    // SAFETY: the helper takes no arguments and cannot fail.
    if setting!(LOCK_SETTINGS.by_cgroup) != 0 { unsafe { bpf_get_current_cgroup_id() } } else { 0 }
}

/// Which slot a wait is counted in.
pub struct Subject {
    pub lock: u64,
    key: u64,
    address: u64,
    cgroup: u64,
    kind: u32,
    pid: u32,
    tid: u32,
}

impl Subject {
    #[inline(always)]
    pub fn running(cpu: &Cpu, address: u64, kind: u32, pid: u32) -> Self {
        let lock = lock_id(address, kind, pid);
        let mut subject = Self { lock, key: lock, address, cgroup: 0, kind, pid, tid: 0 };
        if setting!(LOCK_SETTINGS.by_thread) != 0 {
            subject.tid = scope::running_tid(cpu);
            subject.key = key_of(subject.key, subject.tid.into());
        }
        if setting!(LOCK_SETTINGS.by_cgroup) != 0 {
            subject.cgroup = cgroup();
            subject.key = key_of(subject.key, subject.cgroup);
        }
        subject
    }

    /// Finds or claims the slot. `introduce` gives a new one its `first_caller` and `detail`.
    #[inline(always)]
    pub fn slot<const IS_KERNELS: bool>(
        &self,
        probe: &Probe,
        probes: u32,
        introduce: impl FnOnce() -> (u64, u32),
    ) -> Option<&'static LockSlot> {
        let table = (probe.generation, setting!(LOCK_SETTINGS.lock_slots));
        let (slot, is_new) = claim_within(probes, &LOCKS, table, self.key, |slot| &slot.key)?;
        if is_new {
            slot.address.set(self.address);
            slot.cgroup.set(self.cgroup);
            slot.kind.set(self.kind);
            slot.pid.set(self.pid);
            slot.tid.set(self.tid);
            slot.comm.set(scope::comm_of_running(scope::running_tid(probe.cpu)));
            let (first_caller, detail) = introduce();
            slot.first_caller.set(first_caller);
            slot.detail.set(detail);
            if IS_KERNELS {
                slab::note_cache(slot, self.address);
            }
        }
        Some(slot)
    }
}

/// A wait that is over.
#[derive(Default)]
pub struct Ended {
    pub ns: u64,
    pub spin_ns: u64,
    pub burnt: [u64; 2],
    /// Of `ns`, if a holder was looked for.
    pub followed_ns: u64,
    /// One of `outcome`.
    pub outcome: u64,
}

pub mod outcome {
    pub const WOKEN: u64 = 0;
    pub const FAILED: u64 = 1;
    pub const AT_ONCE: u64 = 2;
    pub const TIMED_OUT: u64 = 3;
}

impl Ended {
    #[inline(always)]
    pub fn new(cpu: &Cpu, wait: &Wait, now: u64, was_followed: bool, outcome: u64) -> Self {
        let ns = hidden(cpu, now.saturating_sub(wait.start_ns.get()));
        Self {
            ns,
            followed_ns: hidden(cpu, if was_followed { ns } else { 0 }),
            outcome: hidden(cpu, outcome),
            ..Self::default()
        }
    }
}

/// Counts a wait. False if it is too short to be wanted, or was lost.
#[inline(always)]
pub fn wait<const IS_KERNELS: bool>(
    probe: &Probe,
    subject: &Subject,
    ended: &Ended,
    introduce: impl FnOnce() -> (u64, u32),
) -> bool {
    if ended.ns < setting!(LOCK_SETTINGS.min_wait_ns) {
        return false;
    }
    let hot = &probe.cpu.locks.hot[core::hint::black_box(probe.generation as usize) & 1];
    let place = (hot.keys.iter().zip(1..))
        .fold(0, |place, (key, n)| place | (n * is_zero(key.get() ^ subject.key)));
    // Or the compiler may fold the subtraction into the address, which older verifiers refuse.
    let index = core::hint::black_box(place.wrapping_sub(1)) as usize;
    if let Some(tally) = hot.tallies.get(index).filter(|_| probe.is_alone) {
        count::<true>(tally, ended);
        return true;
    }
    let Some(slot) = subject.slot::<IS_KERNELS>(probe, 16, introduce) else {
        probe.lose(Loss::LockTableFull);
        return false;
    };
    count_shared(&slot.tally, ended);
    if probe.is_alone && slot.tally.count.get() >= HOT_AFTER {
        hot.keys.iter().any(|key| key.get() == 0 && key.replace_if(0, subject.key) == 0);
    }
    true
}

#[inline(never)]
fn count_shared(tally: &Tally, ended: &Ended) {
    count::<false>(tally, ended);
}

#[inline(always)]
fn count<const IS_OWN: bool>(tally: &Tally, ended: &Ended) {
    let add = |to: &Shared<u64>, amount: u64| match IS_OWN {
        true => to.add_local(amount),
        false if amount != 0 => drop(to.add(amount)),
        false => {}
    };
    let raise = |record: &Shared<u64>, to: u64| match IS_OWN {
        true if to > record.get() => record.set(to),
        true => {}
        false => raise(record, to),
    };
    add(&tally.count, 1);
    add(&tally.total_ns, ended.ns);
    raise(&tally.longest_ns, ended.ns);
    raise(&tally.not_shortest_ns, !ended.ns);
    add(&tally.spin_ns, ended.spin_ns);
    add(&tally.followed_ns, ended.followed_ns);
    match ended.outcome {
        outcome::FAILED => add(&tally.failed, 1),
        outcome::AT_ONCE => add(&tally.at_once, 1),
        outcome::TIMED_OUT => add(&tally.timed_out, 1),
        _ => {}
    }
    if setting!(LOCK_SETTINGS.counters) != 0 {
        add(&tally.burnt[0], ended.burnt[0]);
        add(&tally.burnt[1], ended.burnt[1]);
    }
    // Hidden from the compiler, which would drop the bounds check that the verifier needs.
    let bucket = core::hint::black_box(bucket_of(ended.ns));
    if bucket < BUCKETS {
        match IS_OWN {
            true => tally.buckets[bucket].add_local(1),
            false => drop(tally.buckets[bucket].add(1)),
        }
    }
}

/// Each retry needs another CPU to have set a new record in the same few nanoseconds.
#[inline(always)]
pub fn raise(record: &Shared<u64>, to: u64) {
    for _ in 0..8 {
        let old = record.get();
        if to <= old || record.replace_if(old, to) == old {
            break;
        }
    }
}
