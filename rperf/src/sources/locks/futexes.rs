//! Unwinds the user stacks that the probes copy, learns from them what each futex is, and tells
//! the probes. The copied bytes go no further than this file.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use rperf_common::lock::*;
use rperf_common::shared::Shared;
use rustc_hash::FxHashMap;
use tokio::io::unix::AsyncFd;

use super::aliases::Aliases;
use crate::kernel::{self, mapped_array::MappedArray};
use crate::runtimes::native::waits::{Class, LockType, Use, classify};
use crate::sources::locks::totals::{Futex, Identity, Ledger, Visit, Weight};
use crate::symbols::{Code, LATEST, Registers, Symbols};

/// After this long a futex is looked at again, since its memory may have found another use.
const TRUSTED_FOR: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 4 * KNOWN_SLOTS as usize;

pub struct Futexes {
    ring: RingBuf<MapData>,
    wakeups: AsyncFd<OwnedFd>,
    aliases: Aliases,
    memory: Memory,
}

/// What has been learned of each futex, by its lock id.
struct Memory {
    known: MappedArray<Shared<u64>>,
    futexes: FxHashMap<u64, (Futex, Instant)>,
    /// Most samples repeat a stack, and matching names is the dear part of one.
    uses: FxHashMap<Evidence, Use>,
}

/// A stack, the kind of wait, the awaited value and the global that holds the futex.
type Evidence = (Rc<[Code]>, u32, u32, Option<String>);

impl Futexes {
    pub fn open(ebpf: &mut Ebpf) -> Result<Self> {
        let ring = RingBuf::try_from(ebpf.take_map("USER_SAMPLES").context("no ring of samples")?)?;
        let memory = Memory {
            known: MappedArray::open(ebpf, "KNOWN")?,
            futexes: Default::default(),
            uses: Default::default(),
        };
        let wakeups = kernel::readable(ring.as_fd().try_clone_to_owned()?)?;
        Ok(Self { ring, wakeups, aliases: Aliases::open(ebpf)?, memory })
    }

    pub async fn wanted(&self) {
        if let Ok(mut wakeup) = self.wakeups.readable().await {
            wakeup.clear_ready();
        }
    }

    /// Takes in at most one ringful, so that a storm cannot keep the caller from its other work.
    pub fn drain(&mut self, symbols: &mut Symbols, ledger: &mut Ledger) {
        for _ in 0..2048 {
            let Some(record) = self.ring.next() else { return };
            let Ok(sample) = bytemuck::try_from_bytes::<UserSample>(&record) else { continue };
            let call = &sample.call;
            if call.kind & kind::SHARED != 0 {
                self.aliases
                    .learn(call.pid, &symbols.data_at(call.pid, sample.time_ns, call.address));
            }
            if sample.lock == 0 {
                continue;
            }
            let copied = &sample.stack.as_flattened()[..sample.stack_length as usize];
            let from_pointer =
                copied.get((call.registers[1] - sample.stack_start) as usize..).unwrap_or_default();
            let visit = unwind(symbols, call, sample.time_ns, from_pointer);
            let is_waiter = sample.role != role::HOLDER;
            let waits_for =
                is_waiter.then(|| self.memory.learn(call, sample.time_ns, &visit, symbols, ledger));
            if sample.role != role::INTRODUCTION {
                let weight = Weight { waits: sample.weight[0], ns: sample.weight[1] };
                let charge = ledger.charge(sample.lock, sample.role, visit, call.tid);
                *(if sample.is_exact != 0 { &mut charge.exact } else { &mut charge.estimated }) +=
                    weight;
                if let Some(parked) = waits_for.filter(|found| found.is_parker) {
                    charge.park(parked.class, weight);
                }
            }
        }
    }

    /// The stack of a thread that is asleep now, and what it waits for.
    pub fn visit(
        &mut self,
        call: &FutexCall,
        symbols: &mut Symbols,
        ledger: &mut Ledger,
    ) -> (Visit, Use) {
        let mut stack = [0; STACK_CHUNK * STACK_CHUNKS];
        let memory = File::open(format!("/proc/{}/mem", call.tid));
        let length =
            memory.and_then(|memory| memory.read_at(&mut stack, call.registers[1])).unwrap_or(0);
        let visit = unwind(symbols, call, LATEST, &stack[..length]);
        let found = self.memory.learn(call, LATEST, &visit, symbols, ledger);
        (visit, found)
    }

    pub fn get(&self, identity: Identity) -> Option<&Futex> {
        self.memory.futexes.get(&identity.id()).map(|(futex, _)| futex)
    }

    /// Gives each new account what is known of its futex, and then forgets what is old.
    pub fn label(&mut self, symbols: &mut Symbols, ledger: &mut Ledger) {
        for (identity, account) in ledger.unlabelled() {
            account.futex = Some(self.get(identity).cloned().unwrap_or_else(|| {
                // The budget had no room for its stack, so go by the calling function alone.
                let leaf = Visit {
                    stack: [symbols.code_at(identity.pid, LATEST, account.first_caller)].into(),
                    comm: account.first.comm,
                };
                let data = symbols.data_at(identity.pid, LATEST, identity.address);
                let used_as = classify(
                    &[symbols.symbol_frame(leaf.stack[0])],
                    identity.kind,
                    account.detail,
                    None,
                );
                Futex { used_as, data, visit: leaf, is_guess: true }
            }));
        }
        let Memory { known, futexes, uses } = &mut self.memory;
        let is_crowded = futexes.len() > MOST_REMEMBERED;
        futexes.retain(|id, (_, since)| {
            let slot = &known[home_slot(*id, KNOWN_SLOTS) as usize];
            if (is_crowded || since.elapsed() > TRUSTED_FOR) && slot.get() & !KNOWN_IDLE == *id {
                slot.set(0);
            }
            !is_crowded && since.elapsed() < 6 * TRUSTED_FOR
        });
        if uses.len() > KNOWN_SLOTS as usize {
            uses.clear();
        }
    }
}

fn unwind(symbols: &mut Symbols, call: &FutexCall, time: u64, stack: &[u8]) -> Visit {
    let [ip, sp, fp, lr] = call.registers;
    Visit {
        stack: symbols.unwind(call.pid, time, Registers { ip, sp, fp, lr }, stack).into(),
        comm: call.comm,
    }
}

impl Memory {
    fn learn(
        &mut self,
        call: &FutexCall,
        time: u64,
        visit: &Visit,
        symbols: &mut Symbols,
        ledger: &mut Ledger,
    ) -> Use {
        let identity = Identity { address: call.address, kind: call.kind, pid: call.pid };
        let (id, data) = (identity.id(), symbols.data_at(call.pid, time, call.address));
        let same = self
            .futexes
            .get(&id)
            .filter(|(old, _)| old.data == data && old.visit.stack == visit.stack);
        let found = same.map(|(old, _)| old.used_as).unwrap_or_else(|| {
            let variable = symbols.variable_symbol(&data);
            // Only small values and the top bit tell anything; the rest are counters and ids.
            let value = call.value & 1 << 31 | call.value.min(3);
            *self.uses.entry((visit.stack.clone(), call.kind, value, variable)).or_insert_with_key(
                |key| {
                    // Reading debug info can take longer than the ring lasts, so it is the last resort.
                    let plain: Vec<_> =
                        visit.stack.iter().map(|code| symbols.symbol_frame(*code)).collect();
                    match classify(&plain, call.kind, value, key.3.as_deref()) {
                        Use::UNKNOWN => {
                            classify(&visit.frames(symbols), call.kind, value, key.3.as_deref())
                        }
                        known => known,
                    }
                },
            )
        });
        let mut futex = Futex { used_as: found, data, visit: visit.clone(), is_guess: false };
        match self.futexes.get(&id).map(|(old, _)| old) {
            Some(old) if old.data.space != futex.data.space => ledger.close(identity, old),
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
                ledger.close(identity, old)
            }
            _ => {}
        }
        let is_idle = matches!(futex.used_as.class, Class::Idle(_)) && !futex.used_as.is_parker;
        self.known[home_slot(id, KNOWN_SLOTS) as usize]
            .set(id | if is_idle { KNOWN_IDLE } else { 0 });
        ledger.relabel(identity, &futex);
        self.futexes.insert(id, (futex, Instant::now()));
        found
    }
}
