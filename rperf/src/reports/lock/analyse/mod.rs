//! From raw totals of addresses and stacks to a report of names.

mod blocked;
pub mod deadlock;
pub mod fold;
mod readers;
mod shares;
mod symbolise;

use std::cmp::Reverse;

use rperf_common::lock::kind;
use rustc_hash::FxHashMap;

use self::symbolise::{Symboliser, UnnamedLock};
use super::identity::{Instance, identify};
use super::name;
use super::report::{Grouping, Lock, Report, group};
use crate::process::{BinaryId, SharedMemory};
use crate::runtimes::kernel;
use crate::runtimes::native::waits::Class;
use crate::schema::Header;
use crate::sources::locks::totals::{Futex, Identity, Totals};
use crate::sources::locks::{BlockedThread, Measured, Options, Period};
use crate::symbols::Symbols;
use crate::targets::cgroup;

pub const MOST_BLOCKED: usize = 1000;
/// Of idle waits, of which a pool has one for each thread.
pub const MOST_IDLE_PARTS: usize = 32;

/// The named parts of the report that is being gathered.
pub struct Analysis {
    options: Options,
    /// Whether a lock that other processes can map has been entered.
    pub has_shared_lock: bool,
    pub has_seen_spinlock: bool,
    locks: Vec<Lock>,
    idle: Vec<Lock>,
    unclassified: Vec<Lock>,
}

/// What makes the totals of its readers and writers, or of the processes that share it, one lock.
#[derive(PartialEq, Eq, Hash)]
enum Location {
    Private { address: u64, pid: u32 },
    Global(BinaryId, u64),
    Shared(SharedMemory),
}

impl Analysis {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            has_shared_lock: false,
            has_seen_spinlock: false,
            locks: Vec::new(),
            idle: Vec::new(),
            unclassified: Vec::new(),
        }
    }

    /// Symbolises raw totals and adds them to the report. Returns the name that each lock
    /// was given, by its id.
    pub fn add(
        &mut self,
        totals: Totals,
        measured: Measured,
        symbols: &mut Symbols,
    ) -> FxHashMap<u64, String> {
        let cgroups = if self.options.by_cgroup {
            cgroup::names().into_iter().collect()
        } else {
            Default::default()
        };
        let mut symboliser = Symboliser {
            options: &self.options,
            measured,
            symbols,
            cgroups,
            sites: Default::default(),
        };
        let locks =
            totals.into_locks().map(|(identity, lock)| symboliser.symbolise(identity, lock));
        let mut locks: Vec<_> = locks.collect();

        locks.sort_by_key(|lock| Reverse(lock.taker.1));
        let mut names = FxHashMap::default();
        let own_names = names_of(&mut locks, symbols);
        for (lock, name) in locks.into_iter().zip(own_names) {
            // Memory may be mapped twice in one process, as ZGC's heap is. Only a futex that is
            // used as a shared one can be held from outside.
            self.has_shared_lock |= matches!(lock.class, Class::Lock(_))
                && lock.identity.kind & kind::SHARED != 0
                && matches!(location(&lock), Location::Shared(_));
            let list = match lock.class {
                Class::Lock(_) => &mut self.locks,
                Class::Idle(_) => &mut self.idle,
                Class::Unclassified => &mut self.unclassified,
            };
            list.extend(lock.parts.into_iter().map(|part| Lock { name: name.clone(), ..part }));
            names.entry(lock.identity.id()).or_insert_with(|| name.clone());
        }
        let most = self.options.most_parts;
        for (list, most) in [
            (&mut self.locks, most),
            (&mut self.idle, MOST_IDLE_PARTS),
            (&mut self.unclassified, most),
        ] {
            *list = fold::fold(std::mem::take(list), most);
        }
        names
    }

    /// Adds a period's last totals, and hands over all that was added since the last report.
    pub fn report(&mut self, period: Period, mut header: Header, symbols: &mut Symbols) -> Report {
        let names = self.add(period.totals, period.measured, symbols);
        let named = |thread: BlockedThread| {
            let lock = names.get(&thread.lock().id()).cloned().unwrap_or_default();
            blocked::name(thread, lock, symbols)
        };
        let mut blocked: Vec<_> = period.blocked.into_iter().filter_map(named).collect();
        let deadlocks = deadlock::find(&blocked);
        blocked.sort_by_key(|thread| Reverse(thread.waited_ns));
        header.lose("blocked_threads_unlisted", blocked.len().saturating_sub(MOST_BLOCKED) as u64);
        blocked.truncate(MOST_BLOCKED);
        let rows = |parts: &mut Vec<Lock>| group(std::mem::take(parts), Grouping::Class);
        Report {
            header,
            min_wait_ns: self.options.min_wait.as_nanos() as u64,
            locks: rows(&mut self.locks),
            idle: rows(&mut self.idle),
            unclassified: rows(&mut self.unclassified),
            blocked,
            deadlocks,
            cpu: period.cpu,
            ..Report::default()
        }
    }
}

fn location(lock: &UnnamedLock) -> Location {
    let Identity { address, pid, .. } = lock.identity;
    // A glibc rwlock's readers and writers sleep on the two halves of one word.
    let word = |address: u64| if lock.class.is_rwlock() { address & !7 } else { address };
    let data = own_futex(lock).map(|futex| (futex.data.shared, futex.data.global));
    match data {
        Some((Some(shared), _)) => Location::Shared(shared),
        Some((_, Some((binary, address)))) => Location::Global(binary, word(address)),
        _ => Location::Private { address: word(address), pid },
    }
}

/// The futex, if it lies in the lock.
fn own_futex(lock: &UnnamedLock) -> Option<&Futex> {
    lock.futex.as_ref().filter(|_| lock.identity.has_address())
}

/// The name of each, in order.
fn names_of(locks: &mut [UnnamedLock], symbols: &mut Symbols) -> Vec<String> {
    let (mut indexes, mut instances) = (FxHashMap::default(), Vec::<Instance>::new());
    let mut instance_of = |lock: &mut UnnamedLock| {
        let used_as = lock.futex.as_ref()?.used_as.with_call(lock.identity.kind);
        // Memory that was a mutex may since have become a semaphore.
        let key = (location(lock), used_as.class.family());
        let index = *indexes.entry(key).or_insert(instances.len());
        if index == instances.len() {
            let data = own_futex(lock).map(|futex| futex.data.clone());
            instances.push(Instance { data, used_as, sightings: Vec::new() });
        }
        instances[index].sightings.append(&mut lock.sightings);
        Some(index)
    };
    let indexes = Vec::from_iter(locks.iter_mut().map(&mut instance_of));
    let identities = identify(&instances, symbols);
    // A kernel lock's readers and writers get the name of those who waited longest.
    let mut by_location = FxHashMap::default();
    let name = |(lock, index): (&UnnamedLock, Option<usize>)| match index {
        Some(index) => identities[index].name.clone(),
        None => String::clone(
            by_location.entry(location(lock)).or_insert_with(|| kernel_name(lock, symbols)),
        ),
    };
    locks.iter().zip(indexes).map(name).collect()
}

fn kernel_name(lock: &UnnamedLock, symbols: &Symbols) -> String {
    let (taker, kind) = (Some(&lock.taker.0), lock.parts.first().map_or("lock", |part| &part.kind));
    let own = || {
        kernel::lock_name(lock.identity.address, kind, lock.detail, taker, symbols.kernel())
            .or_else(|| kernel::slab_name(lock.slab_cache.as_deref()?))
    };
    let own = if lock.identity.is_futex() { None } else { own() };
    own.unwrap_or_else(|| name::after_function(taker, kind))
}
