//! What has been learned of each futex from its waiters' stacks. The probes are told of it too.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::Ebpf;
use rperf_common::key::home_slot;
use rperf_common::lock::*;
use rperf_common::shared::Shared;
use rustc_hash::FxHashMap;

use super::totals::{Futex, Identity, ThreadStack, Totals};
use crate::kernel::mapped_array::MappedArray;
use crate::process::{Data, LATEST, Region};
use crate::recorder::Session;
use crate::runtimes::native::waits::{Class, LockType, Use};

/// After this long a futex is looked at again, since its memory may have found another use.
const TRUSTED_FOR: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 4 * KNOWN_SLOTS as usize;

pub struct Classified {
    known: MappedArray<Shared<u64>>,
    /// By lock id.
    futexes: FxHashMap<u64, Known>,
}

pub struct Known {
    pub identity: Identity,
    pub futex: Futex,
    /// Of its latest waiter.
    pub tid: u32,
    seen: Instant,
}

/// A thread in a wait.
pub struct Waiter<'a> {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub call: &'a FutexCall,
    pub stack: &'a ThreadStack,
}

impl Classified {
    pub fn open(ebpf: &Ebpf) -> Result<Self> {
        Ok(Self { known: MappedArray::open(ebpf, "KNOWN")?, futexes: Default::default() })
    }

    pub fn get(&self, lock: u64) -> Option<&Known> {
        self.futexes.get(&lock)
    }

    pub fn learn(&mut self, waiter: &Waiter, session: &mut Session, totals: &mut Totals) -> &Known {
        let Waiter { pid, tid, call, .. } = *waiter;
        let identity = Identity { address: call.address, kind: call.kind, pid };
        let (id, old) = (identity.id(), self.futexes.get(&identity.id()).map(|old| &old.futex));
        let mut futex = describe(waiter, old, session);
        let class = futex.used_as.class;
        match old {
            Some(old) if identity.has_address() && is_other_memory(&old.data, &futex.data) => {
                totals.replace(identity, old);
            }
            // A stack that could not be copied tells less than is known.
            Some(old) if waiter.stack.stack.len() <= 1 && old.waiter.stack.len() > 1 => {
                futex = old.clone()
            }
            Some(old) if class == Class::Unclassified && old.used_as.class != class => {
                futex = old.clone();
            }
            // musl's readers and writers cannot be told apart by what they expect.
            Some(old)
                if old.used_as.class != class
                    && old.used_as.class.is_rwlock()
                    && class.is_rwlock() =>
            {
                futex.used_as.class = Class::Lock(LockType::RwLock);
            }
            Some(old) if !futex.used_as.is_parker && old.used_as.class.is_other_than(class) => {
                totals.replace(identity, old);
            }
            _ => {}
        }
        let is_lock = matches!(futex.used_as.class, Class::Lock(_)) || futex.used_as.is_parker;
        self.known[home_slot(id, KNOWN_SLOTS) as usize].set(if is_lock {
            id
        } else {
            id | KNOWN_IDLE
        });
        totals.relabel(identity, &futex);
        let known = Known { identity, futex, tid, seen: Instant::now() };
        self.futexes.entry(id).insert_entry(known).into_mut()
    }

    /// Gives each new lock's totals what is known of its futex, and then forgets what is old.
    pub fn label(&mut self, session: &mut Session, totals: &mut Totals) {
        for (identity, lock) in totals.futexes().filter(|(_, lock)| lock.futex.is_none()) {
            let known = self.get(identity.id()).map(|known| known.futex.clone());
            lock.futex = known.or_else(|| {
                // The budget had no room for its stack, so go by the calling function alone.
                let Identity { address, kind, pid } = identity;
                let leaf = session.processes.code_at(pid, LATEST, lock.first_caller);
                let stack = session.processes.intern_stack(&[leaf]);
                let stack = &ThreadStack { stack, comm: lock.first.comm };
                let call = &FutexCall { address, kind, value: lock.detail };
                let waiter = Waiter { pid, tid: pid, time: LATEST, call, stack };
                Some(Futex { is_guess: true, ..describe(&waiter, None, session) })
            });
        }
        let is_crowded = self.futexes.len() > MOST_REMEMBERED;
        self.futexes.retain(|id, Known { seen, .. }| {
            let slot = &self.known[home_slot(*id, KNOWN_SLOTS) as usize];
            if (is_crowded || seen.elapsed() > TRUSTED_FOR) && slot.get() & !KNOWN_IDLE == *id {
                slot.set(0);
            }
            !is_crowded && seen.elapsed() < 6 * TRUSTED_FOR
        });
    }
}

/// After an exec, or when another library has been loaded in the place of one.
fn is_other_memory(old: &Data, new: &Data) -> bool {
    old.space != new.space || old.global.zip(new.global).is_some_and(|(old, new)| old != new)
}

/// `old` is what was known of the futex before.
fn describe(waiter: &Waiter, old: Option<&Futex>, session: &mut Session) -> Futex {
    let Waiter { pid, tid, time, call, stack } = *waiter;
    let Session { processes, runtimes, .. } = session;
    let data = match call.kind & kind::OF_NO_PROCESS {
        0 => processes.data_at(pid, time, call.address),
        _ => Data::unmapped(processes.space_of(pid, time), call.address, Region::Unknown),
    };
    let is_new_class = |old: &Futex| call.kind & kind::JAVA != 0 && call.value != old.value;
    let (used_as, name) = match old {
        _ if call.kind & kind::FILE != 0 => {
            let name = old.and_then(|old| old.name.clone()).or_else(|| locked_file(tid, call));
            (Use { class: Class::Lock(LockType::File), ..Use::UNKNOWN }, name)
        }
        Some(old) if old.data == data && old.waiter.stack == stack.stack && !is_new_class(old) => {
            (old.used_as, old.name.clone())
        }
        _ => {
            let used_as = runtimes.classify((pid, time), call, &stack.stack, processes);
            (used_as, runtimes.lock_name(data.space, call, used_as, &stack.stack).map(Arc::from))
        }
    };
    Futex { name, value: call.value, ..Futex::new(used_as, data, stack.clone()) }
}

/// The path of the file that `call` locks, if the thread's descriptor is still that file's.
fn locked_file(tid: u32, call: &FutexCall) -> Option<Arc<str>> {
    let path = fs::read_link(format!("/proc/{tid}/fd/{}", call.value)).ok()?;
    let facts = fs::read_to_string(format!("/proc/{tid}/fdinfo/{}", call.value)).ok()?;
    let inode: u64 =
        facts.lines().find_map(|line| line.strip_prefix("ino:")?.trim().parse().ok())?;
    let is_it = inode as u32 == call.address as u32;
    is_it.then(|| path.to_string_lossy().trim_end_matches(" (deleted)").into())
}
