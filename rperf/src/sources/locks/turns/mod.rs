//! Gathers the evidence for the locks that a program has built from other primitives.

mod polling;

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::classified::Known;
use super::totals::{Futex, Role, StackSample, Totals};
use crate::analysis::turns::{Evidence, Verdict, Wake, WakeKind};
use crate::cache::Cache;
use crate::process::{Code, Processes, SharedMemory, SpaceId, Stack};
use crate::runtimes::native::handoff::{self, Handoff};
use crate::runtimes::native::waits::{Class, IdleKind};

const MOST_GROUPS: usize = 4096;
const MOST_STACKS: usize = 16_384;
const LOOK_EVERY: Duration = Duration::from_millis(100);
const MOST_LOOKS_AT_ONCE: usize = 8;
/// So that a long watch follows a change of load.
const HALF_LIFE: Duration = Duration::from_secs(30);

pub struct Turns {
    /// With a process of each group.
    groups: FxHashMap<Group, (u32, Evidence)>,
    sites: Cache<Stack, [Option<Code>; 2], MOST_STACKS>,
    /// By the waiter's stack and the waker's.
    handoffs: Cache<(Stack, Stack), Handoff, MOST_STACKS>,
    looked: Instant,
    faded: Instant,
}

/// What the probes tell of a wake beside its stack.
#[derive(Clone, Copy)]
pub struct WakeCall {
    pub wakes_several: bool,
    /// Since the waker's own last wait.
    pub awake_ns: u64,
}

/// Waits that may be for one lock. Each wait is in a group of both kinds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Group {
    /// On one futex. A condition variable may serve several conditions, which their sites tell apart.
    Futex { word: Word, site: Option<Code> },
    /// At one site with one caller, for where each waiter has a futex of its own.
    Site([Option<Code>; 2]),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Word {
    Private(SpaceId, u64),
    Shared(SharedMemory),
}

impl Default for Turns {
    fn default() -> Self {
        let (groups, sites, handoffs) = Default::default();
        Self { groups, sites, handoffs, looked: Instant::now(), faded: Instant::now() }
    }
}

impl Turns {
    pub fn add_wait(
        &mut self,
        known: &Known,
        wait: &StackSample,
        awake_ns: u64,
        processes: &Processes,
    ) {
        let (address, weight) = (known.identity.address, wait.weight);
        self.update(known, processes, |evidence| {
            evidence.add_wait(
                wait.tid,
                address,
                weight.ns,
                weight.ns / weight.waits.max(1),
                awake_ns,
            );
        });
    }

    /// `wakers_own` is what the waker itself waited for last.
    pub fn add_wake(
        &mut self,
        known: &Known,
        wakers_own: Option<&Known>,
        wake: &StackSample,
        call: WakeCall,
        processes: &Processes,
    ) {
        if known.futex.used_as.as_turn().is_none() {
            return;
        }
        let (waiter, waker) = (&known.futex.waiter.stack, &wake.thread.stack);
        let between = || handoff::between(waiter, waker, processes);
        let handoff = *self.handoffs.get_or_insert((waiter.clone(), waker.clone()), between);
        let kind = WakeKind::of(handoff, call.wakes_several);
        // A holder may wait for other things meanwhile.
        let mut site_of = |it: &Known| self.site_of(&it.futex.waiter.stack, processes);
        let was_elsewhere = wakers_own.is_some_and(|own| site_of(own) != site_of(known));
        let wake = Wake {
            waker: wake.tid,
            waiter: known.tid,
            weight_ns: wake.weight.ns,
            each_ns: wake.weight.ns / wake.weight.waits.max(1),
            awake_ns: if was_elsewhere { u64::MAX } else { call.awake_ns },
            kind,
        };
        self.update(known, processes, |evidence| evidence.add_wake(&wake));
    }

    fn update(&mut self, known: &Known, processes: &Processes, change: impl Fn(&mut Evidence)) {
        if known.futex.used_as.as_turn().is_none() {
            return;
        }
        if self.groups.len() >= MOST_GROUPS {
            // Futexes that were used once, as a future's is.
            self.groups.retain(|_, (_, evidence)| evidence.waiters().count() > 1);
        }
        for group in self.groups_of(&known.futex, &known.futex.waiter.stack, processes) {
            if self.groups.len() < MOST_GROUPS || self.groups.contains_key(&group) {
                let (pid, evidence) = self.groups.entry(group).or_default();
                (*pid, evidence.is_scattered) =
                    (known.identity.pid, matches!(group, Group::Site(_)));
                change(evidence);
            }
        }
    }

    fn site_of(&mut self, stack: &Stack, processes: &Processes) -> [Option<Code>; 2] {
        *self.sites.get_or_insert(stack.clone(), || {
            let at = handoff::site_index(stack, processes);
            [stack.get(at).copied(), stack.get(at + 1).copied()]
        })
    }

    fn groups_of(&mut self, futex: &Futex, stack: &Stack, processes: &Processes) -> [Group; 2] {
        let site = self.site_of(stack, processes);
        let is_condvar = futex.used_as.class == Class::Idle(IdleKind::Condvar);
        // glibc's has two futexes, in the halves of one word.
        let data =
            futex.data.offset_by(if is_condvar { -(futex.data.address as i64 & 7) } else { 0 });
        let word = data.shared.map_or(Word::Private(data.space, data.address), Word::Shared);
        [Group::Futex { word, site: site[0].filter(|_| is_condvar) }, Group::Site(site)]
    }

    /// Call it often. It checks what the supposed holders are doing, and forgets what is old.
    pub fn look(&mut self) {
        if self.looked.elapsed() >= LOOK_EVERY {
            self.looked = Instant::now();
            let suspects = self.groups.values_mut().filter(|(_, evidence)| evidence.has_holders());
            for (pid, evidence) in suspects.take(MOST_LOOKS_AT_ONCE) {
                let is_polling = polling::are_only_polling(*pid, evidence.waiters().collect());
                is_polling.into_iter().for_each(|is_polling| evidence.add_look(is_polling));
            }
        }
        if self.faded.elapsed() >= HALF_LIFE {
            self.faded = Instant::now();
            self.groups.retain(|_, (_, evidence)| evidence.fade());
        }
    }

    /// Makes a lock of each futex on which threads mostly waited for a turn.
    pub fn promote(&mut self, totals: &mut Totals, processes: &Processes) {
        let mut verdicts = FxHashMap::default();
        for (_, lock) in totals.futexes() {
            let Some(futex) = &lock.futex else { continue };
            let Some(turn) = futex.used_as.as_turn() else { continue };
            let sampled = lock.stacks_in(Role::Waiter);
            let sampled =
                sampled.map(|(waiter, it)| (&waiter.stack, it.exact.ns + it.estimated.ns));
            let (mut balance, mut evidence) = (0, None);
            for (stack, ns) in sampled.chain([(&futex.waiter.stack, 1)]) {
                let turn = self.groups_of(futex, stack, processes).into_iter().find_map(|group| {
                    let judge = || Some(self.groups.get(&group)?.1.verdict());
                    verdicts.entry(group).or_insert_with(judge).clone().filter(Verdict::is_turn)
                });
                balance += if turn.is_some() { i128::from(ns) } else { -i128::from(ns) };
                evidence = evidence.or(turn.map(|verdict| verdict.evidence));
            }
            if let Some(futex) = lock.futex.as_mut().filter(|_| balance > 0) {
                (futex.used_as.class, futex.evidence) = (Class::Lock(turn), evidence);
            }
        }
    }
}
