//! Unwinds the user stacks that the probes copy, and adds them to the totals. The copied bytes go
//! no further than the unwinder.

use anyhow::Result;
use aya::Ebpf;
use rperf_common::lock::*;

use super::aliases::Aliases;
use super::classified::{Classified, Waiter};
use super::parkers::Parkers;
use super::totals::{Futex, Identity, Role, StackSample, ThreadStack, Totals, Weight};
use super::turns::{Turns, WakeCall};
use crate::probes::Ring;
use crate::process::LATEST;
use crate::process::comm::comm_words;
use crate::recorder::Session;
use crate::runtimes::native::library::is_runtime_library;
use crate::runtimes::native::waits::Use;
use crate::targets::Scope;

pub struct Futexes {
    pub ring: Ring,
    aliases: Aliases,
    pub classified: Classified,
    parkers: Parkers,
    pub turns: Turns,
    blames_holders: bool,
}

impl Futexes {
    pub fn open(ebpf: &mut Ebpf, blames_holders: bool) -> Result<Self> {
        Ok(Self {
            ring: Ring::take(ebpf, "FUTEX_SAMPLES")?,
            aliases: Aliases::open(ebpf)?,
            classified: Classified::open(ebpf)?,
            parkers: Parkers::default(),
            turns: Turns::default(),
            blames_holders,
        })
    }

    pub fn drain(&mut self, session: &mut Session, totals: &mut Totals) {
        let Self { ring, aliases, classified, parkers, turns, blames_holders } = self;
        ring.drain(|record| {
            let Ok(raw) = bytemuck::try_from_bytes::<FutexSample>(record) else { return };
            let (call, pid, tid, time) =
                (&raw.call, raw.stack.pid, raw.stack.tid, raw.stack.time_ns);
            if call.kind & kind::SHARED != 0 {
                aliases.learn(pid, &session.processes.data_at(pid, time, call.address));
            }
            if raw.lock == 0 {
                return;
            }
            let stack = session.unwind_in(&raw.stack, (raw.role == role::HOLDER).then_some(call));
            let sample = StackSample {
                thread: ThreadStack { stack, comm: raw.stack.comm },
                tid,
                cgroup: raw.cgroup,
                weight: Weight { waits: raw.waits, ns: raw.waited_ns },
                is_exact: raw.is_exact != 0,
            };
            // Where the waiter's sample has the holder's stack, the waker's would count it twice.
            match (session.runtimes.holder(&raw.stack, &mut session.processes), raw.role) {
                (Some(_), role::HOLDER) => return,
                (Some(stack), role::WAITER) if *blames_holders && !stack.is_empty() => {
                    let comm = comm_words(&session.processes.thread_name(pid).unwrap_or_default());
                    let holder =
                        StackSample { thread: ThreadStack { stack, comm }, tid: 0, ..sample };
                    totals.add_stack(raw.lock, Role::Holder, &holder);
                }
                _ => {}
            }
            if raw.role == role::HOLDER {
                if let Some(known) = classified.get(raw.lock) {
                    let wake = WakeCall { wakes_several: call.value > 1, awake_ns: raw.awake_ns };
                    let wakers_own = classified.get(raw.last_lock);
                    turns.add_wake(known, wakers_own, &sample, wake, &session.processes);
                    if known.futex.used_as.is_parker {
                        return parkers.add_waker(known, sample, time, &session.processes, totals);
                    }
                }
                return totals.add_stack(raw.lock, Role::Holder, &sample);
            }
            let waiter = Waiter { pid, tid, time, call, stack: &sample.thread };
            match classified.learn(&waiter, session, totals) {
                _ if raw.role == role::INTRODUCTION => {}
                known if known.futex.used_as.is_parker => {
                    turns.add_wait(known, &sample, raw.awake_ns, &session.processes);
                    parkers.add_waiter(known, &sample, time, totals);
                }
                known => {
                    turns.add_wait(known, &sample, raw.awake_ns, &session.processes);
                    totals.add_waiter(known.identity, &sample);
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
        let FutexSleeper { pid, tid, comm, ref call, registers } = *sleeper;
        let stack = ThreadStack { stack: session.unwind_sleeper(pid, tid, registers), comm };
        let waiter = Waiter { pid, tid, time: LATEST, call, stack: &stack };
        let used_as = self.classified.learn(&waiter, session, totals).futex.used_as;
        (stack, used_as)
    }

    pub fn get(&self, identity: Identity) -> Option<&Futex> {
        self.classified.get(identity.id()).map(|known| &known.futex)
    }

    /// Completes the totals before they are handed over.
    pub fn finish_period(&mut self, session: &mut Session, totals: &mut Totals) {
        self.classified.label(session, totals);
        self.parkers.flush(totals);
        self.turns.promote(totals, &session.processes);
    }
}

/// Reads what unwinding needs of a running program now. Its first stacks come in a burst, which
/// would overflow the ring meanwhile.
pub fn read_program(session: &mut Session) {
    let Scope::Processes(family) = &session.target.scope else { return };
    let (processes, Some(&pid)) = (&mut session.processes, family.named.first()) else { return };
    processes.space_of(pid, LATEST);
    for (index, binary) in processes.binaries_of(pid, LATEST).enumerate() {
        // The program lies below its libraries.
        let binary = processes.binary(binary);
        if index == 0 || is_runtime_library(&binary.name) {
            binary.unwind_table();
            binary.symbols();
        }
    }
}
