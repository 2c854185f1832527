//! Unwinds the user stacks that the probes copy, learns from them what each futex is, and tells
//! the probes. The copied bytes go no further than the unwinder.

use std::time::{Duration, Instant};

use anyhow::Result;
use aya::Ebpf;
use rperf_common::key::home_slot;
use rperf_common::lock::*;
use rperf_common::shared::Shared;
use rustc_hash::FxHashMap;

use super::aliases::Aliases;
use super::totals::{Futex, Identity, ThreadStack, Totals, Weight};
use crate::kernel::mapped_array::MappedArray;
use crate::probes::Ring;
use crate::process::LATEST;
use crate::recorder::Session;
use crate::runtimes::native::waits::{Class, LockType, Use};

/// After this long a futex is looked at again, since its memory may have found another use.
const TRUSTED_FOR: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 4 * KNOWN_SLOTS as usize;

pub struct Futexes {
    pub ring: Ring,
    aliases: Aliases,
    classified: Classified,
}

/// What has been learned of each futex, by its lock id.
struct Classified {
    known: MappedArray<Shared<u64>>,
    futexes: FxHashMap<u64, (Futex, Instant)>,
}

impl Futexes {
    pub fn open(ebpf: &mut Ebpf) -> Result<Self> {
        let known = MappedArray::open(ebpf, "KNOWN")?;
        Ok(Self {
            ring: Ring::take(ebpf, "FUTEX_SAMPLES")?,
            aliases: Aliases::open(ebpf)?,
            classified: Classified { known, futexes: Default::default() },
        })
    }

    pub fn drain(&mut self, session: &mut Session, totals: &mut Totals) {
        self.ring.drain(|record| {
            let Ok(sample) = bytemuck::try_from_bytes::<FutexSample>(record) else { return };
            let (call, pid, time) = (&sample.call, sample.stack.pid, sample.stack.time_ns);
            if call.kind & kind::SHARED != 0 {
                self.aliases.learn(pid, &session.processes.data_at(pid, time, call.address));
            }
            if sample.lock == 0 {
                return;
            }
            let thread =
                ThreadStack { stack: session.unwind(&sample.stack), comm: sample.stack.comm };
            let waits_for = (sample.role != role::HOLDER)
                .then(|| self.classified.learn((pid, time), call, &thread, session, totals));
            if sample.role != role::INTRODUCTION {
                let weight = Weight { waits: sample.waits, ns: sample.waited_ns };
                let charge = totals.charge(sample.lock, sample.role, thread, sample.stack.tid);
                *(if sample.is_exact != 0 { &mut charge.exact } else { &mut charge.estimated }) +=
                    weight;
                if let Some(parked) = waits_for.filter(|found| found.is_parker) {
                    charge.park(parked.class, weight);
                }
            }
        });
    }

    /// The stack of a thread that is asleep now, and what it waits for.
    pub fn examine(
        &mut self,
        sleeper: &FutexSleeper,
        session: &mut Session,
        totals: &mut Totals,
    ) -> (ThreadStack, Use) {
        let stack = session.unwind_sleeper(sleeper.pid, sleeper.tid, sleeper.registers);
        let thread = ThreadStack { stack, comm: sleeper.comm };
        let found =
            self.classified.learn((sleeper.pid, LATEST), &sleeper.call, &thread, session, totals);
        (thread, found)
    }

    pub fn get(&self, identity: Identity) -> Option<&Futex> {
        self.classified.futexes.get(&identity.id()).map(|(futex, _)| futex)
    }

    /// Gives each new lock's totals what is known of its futex, and then forgets what is old.
    pub fn label(&mut self, session: &mut Session, totals: &mut Totals) {
        let Session { processes, runtimes, .. } = session;
        for (identity, lock) in totals.unlabelled() {
            lock.futex = Some(self.get(identity).cloned().unwrap_or_else(|| {
                // The budget had no room for its stack, so go by the calling function alone.
                let Identity { address, kind, pid } = identity;
                let leaf = processes.code_at(pid, LATEST, lock.first_caller);
                let stack = processes.intern_stack(&[leaf]);
                let call = FutexCall { address, kind, value: lock.detail };
                Futex {
                    used_as: runtimes.classify((pid, LATEST), &call, &stack, processes),
                    data: processes.data_at(pid, LATEST, address),
                    waiter: ThreadStack { stack, comm: lock.first.comm },
                    value: call.value,
                    is_guess: true,
                }
            }));
        }
        let Classified { known, futexes } = &mut self.classified;
        let is_crowded = futexes.len() > MOST_REMEMBERED;
        futexes.retain(|id, (_, since)| {
            let slot = &known[home_slot(*id, KNOWN_SLOTS) as usize];
            if (is_crowded || since.elapsed() > TRUSTED_FOR) && slot.get() & !KNOWN_IDLE == *id {
                slot.set(0);
            }
            !is_crowded && since.elapsed() < 6 * TRUSTED_FOR
        });
    }
}

impl Classified {
    fn learn(
        &mut self,
        (pid, time): (u32, u64),
        call: &FutexCall,
        waiter: &ThreadStack,
        Session { processes, runtimes, .. }: &mut Session,
        totals: &mut Totals,
    ) -> Use {
        let identity = Identity { address: call.address, kind: call.kind, pid };
        let (id, data) = (identity.id(), processes.data_at(pid, time, call.address));
        let same = (self.futexes.get(&id))
            .filter(|(old, _)| old.data == data && old.waiter.stack == waiter.stack);
        let found = same.map_or_else(
            || runtimes.classify((pid, time), call, &waiter.stack, processes),
            |(old, _)| old.used_as,
        );
        let (waiter, value) = (waiter.clone(), call.value);
        let mut futex = Futex { used_as: found, data, waiter, value, is_guess: false };
        match self.futexes.get(&id).map(|(old, _)| old) {
            Some(old) if old.data.space != futex.data.space => totals.close(identity, old),
            Some(old) if found.class == Class::Unclassified => futex = old.clone(),
            // musl's readers and writers cannot be told apart by what they expect.
            Some(old)
                if old.used_as.class != found.class
                    && old.used_as.class.is_rwlock()
                    && found.class.is_rwlock() =>
            {
                futex.used_as.class = Class::Lock(LockType::RwLock);
            }
            Some(old) if !found.is_parker && old.used_as.class.is_other_than(found.class) => {
                totals.close(identity, old)
            }
            _ => {}
        }
        let is_idle = matches!(futex.used_as.class, Class::Idle(_)) && !futex.used_as.is_parker;
        self.known[home_slot(id, KNOWN_SLOTS) as usize]
            .set(id | if is_idle { KNOWN_IDLE } else { 0 });
        totals.relabel(identity, &futex);
        self.futexes.insert(id, (futex, Instant::now()));
        found
    }
}
