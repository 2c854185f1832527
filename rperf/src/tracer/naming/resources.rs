//! Names what threads wait on. A lock has the name that the lock report gives it.

use rperf_common::key::key_of;
use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel::{self, Asleep};
use super::sites::Frames;
use crate::decode::spin::Role;
use crate::process::Data;
use crate::reports::lock;
use crate::reports::lock::name::after_variable;
use crate::reports::why::report::PAUSES;
use crate::runtimes::Activity;
use crate::runtimes::native::waits::{Class, IdleKind, Use};
use crate::sources::scheduler::sleeps::{Awaited, SleepPoint};
use crate::symbols::{Symbols, Variable};
use crate::trace::{Primitive, Resource, ResourceId};

#[derive(Default)]
pub struct Resources {
    pub all: Vec<Resource>,
    ids: FxHashMap<Resource, ResourceId>,
    /// By [`word_of`].
    by_word: FxHashMap<u64, ResourceId>,
    /// The addresses of those, for cache lines to be matched with.
    pub addresses: Vec<(u64, ResourceId)>,
    /// The lock report's names and types, by process and address.
    by_address: FxHashMap<(u32, u64), (String, String)>,
    /// The same by a waiter's function, for a lock whose waiters each sleep on a word of their own.
    by_function: FxHashMap<String, (String, String)>,
    /// The functions in which a queue's takers wake each other, which would look like taking turns.
    relays: FxHashSet<String>,
}

/// A condition variable or an rwlock has two futexes side by side.
fn word_of(data: &Data) -> u64 {
    match data.shared {
        Some(shared) => key_of(key_of(shared.device, shared.inode), shared.offset >> 3),
        None => key_of(data.space.0, data.address >> 3),
    }
}

/// The function that an idle row waits in, if most of its wake-ups come from the same line.
fn relayed_in(row: &lock::report::Lock) -> Option<&String> {
    let site = &row.waiters.first()?.site;
    let (same, others): (Vec<_>, Vec<_>) = row.holders.iter().partition(|waker| {
        site.source.is_some()
            && (&waker.site.function, &waker.site.source) == (&site.function, &site.source)
    });
    let total =
        |wakers: Vec<&lock::report::Blame>| wakers.iter().map(|it| it.wait_ns.total).sum::<u64>();
    site.function.as_ref().filter(|_| total(same) > total(others))
}

impl Resources {
    pub fn new(locks: Option<&lock::Report>) -> Self {
        let mut resources = Self::default();
        // The worst come first, and so are entered last.
        for row in locks.iter().flat_map(|report| report.locks.iter().rev()) {
            let named = (row.name.clone(), row.kind.to_string());
            for part in row.parts.iter().chain([row]) {
                if let (Some(pid), Some(address)) = (part.pid, part.address) {
                    resources.by_address.insert((pid, address.0), named.clone());
                }
            }
            for function in row.waiters.iter().filter_map(|waiter| waiter.site.function.clone()) {
                resources.by_function.insert(function, named.clone());
            }
        }
        let idle = locks.iter().flat_map(|report| &report.idle);
        resources.relays.extend(idle.filter_map(relayed_in).cloned());
        resources
    }

    pub fn intern(
        &mut self,
        name: impl Into<String>,
        primitive: Primitive,
        type_name: &str,
    ) -> ResourceId {
        let resource = Resource { name: name.into(), primitive, type_name: type_name.into() };
        *self.ids.entry(resource).or_insert_with_key(|resource| {
            self.all.push(resource.clone());
            self.all.len() - 1
        })
    }

    fn remember(&mut self, data: &Data, id: ResourceId) {
        if self.by_word.insert(word_of(data), id).is_none() {
            self.addresses.push((data.address, id));
        }
    }

    /// The resource that a thread sleeps on, and its queue.
    pub fn of_sleep(
        &mut self,
        point: &SleepPoint,
        frames: &Frames,
        symbols: &Symbols,
    ) -> (ResourceId, u64) {
        let (function, process) = (frames.site_function(), u64::from(point.pid));
        match (&point.awaited, point.activity) {
            (_, Activity::Pause) => (self.intern(PAUSES, Primitive::Pause, "pause"), process),
            (
                Awaited::Futex { data, .. },
                Activity::Scheduler | Activity::Collector | Activity::Compiler,
            ) => {
                let id = self.intern("the runtime's idle threads", Primitive::Pool, "pool");
                self.remember(data, id);
                (id, process)
            }
            (Awaited::Futex { data, used_as, name }, _) => {
                let variable =
                    symbols.variable(data).or_else(|| symbols.futex_object(&point.stack));
                let id = self.of_futex(
                    (point.pid, data),
                    *used_as,
                    (name.as_deref(), variable),
                    function,
                );
                self.remember(data, id);
                (id, word_of(data))
            }
            (Awaited::NamedLock(lock), _) => {
                (self.intern(&lock.name, Primitive::Lock, "postgres"), lock.id)
            }
            (Awaited::FileLock(file), _) => {
                (self.intern(&file.name, Primitive::Lock, "file lock"), file.id)
            }
            (Awaited::Semaphore(set), _) => (
                self.intern(format!("System V semaphore {set}"), Primitive::Semaphore, "semaphore"),
                *set,
            ),
            (Awaited::Child, _) => {
                (self.intern("a child process", Primitive::Join, "join"), process)
            }
            (Awaited::Signal, _) => (self.intern("a signal", Primitive::Join, "signal"), process),
            (Awaited::Timer, _) => (self.intern(function, Primitive::Timer, "timer"), process),
            (Awaited::Stopped, _) => {
                (self.intern("being continued", Primitive::Stopped, "stop"), process)
            }
            (Awaited::Request(file), _) => (
                self.intern(format!("{} in {function}", file.name), Primitive::Request, "socket"),
                file.id,
            ),
            (Awaited::Stream(file), _) => (
                self.intern(format!("{} in {function}", file.name), Primitive::Stream, "pipe"),
                file.id,
            ),
            (Awaited::Kernel, _) => match kernel::asleep(&frames.kernel) {
                Asleep::Lock(taker) => (self.kernel_lock(&taker), process),
                Asleep::Page => (self.intern("pages", Primitive::Device, "fault"), process),
                Asleep::Disk => (self.intern("the disk", Primitive::Device, "disk"), process),
                Asleep::Other(sleeper) => (
                    self.intern(format!("the kernel's {sleeper}"), Primitive::Device, "kernel"),
                    process,
                ),
            },
        }
    }

    pub fn of_row(&mut self, row: &lock::report::Lock) -> ResourceId {
        self.intern(&row.name, Primitive::Lock, row.kind.split(':').next().unwrap_or_default())
    }

    pub fn kernel_lock(&mut self, taker: &str) -> ResourceId {
        self.intern(format!("{taker}()"), Primitive::Lock, "kernel lock")
    }

    fn of_futex(
        &mut self,
        (pid, data): (u32, &Data),
        used_as: Use,
        (runtimes_name, variable): (Option<&str>, Option<Variable>),
        function: &str,
    ) -> ResourceId {
        let primitive = match used_as.class {
            Class::Lock(_) => Primitive::Lock,
            Class::Idle(IdleKind::Semaphore) => Primitive::Semaphore,
            Class::Idle(IdleKind::Barrier) => Primitive::Barrier,
            Class::Idle(IdleKind::Pool) => Primitive::Pool,
            Class::Idle(IdleKind::Condvar) if self.relays.contains(function) => Primitive::Pool,
            Class::Idle(IdleKind::Join) => Primitive::Join,
            _ => Primitive::Signal,
        };
        // One lock is taken in many places, and keeps the name that it got first.
        let known = self.by_word.get(&word_of(data)).copied();
        let is_same =
            |id: &ResourceId| primitive == Primitive::Lock && self.all[*id].primitive == primitive;
        if let Some(id) = known.filter(|id| !used_as.is_parker && is_same(id)) {
            return id;
        }
        let listed = self.by_address.get(&(pid, data.address)).filter(|_| !used_as.is_parker);
        let listed = listed.or_else(|| {
            self.by_function
                .get(function)
                .filter(|_| used_as.is_parker && primitive == Primitive::Lock)
        });
        let type_name = used_as.class.type_name();
        let own = runtimes_name.or(used_as.name).map(String::from);
        let name = own.or(listed.map(|(name, _)| name.clone())).unwrap_or_else(|| match variable {
            Some(variable) => after_variable(&variable),
            None => format!("{function}()"),
        });
        // Readers and writers wait for one lock.
        self.intern(name, primitive, type_name.split(':').next().unwrap_or(type_name))
    }

    /// `None` if nobody was seen asleep on the word.
    pub fn of_word(&self, data: &Data) -> Option<ResourceId> {
        self.by_word.get(&word_of(data)).copied()
    }

    /// A lock that was slept on only too briefly for the grid to show it.
    pub fn of_listed(&mut self, pid: u32, data: &Data) -> Option<ResourceId> {
        let (name, type_name) = self.by_address.get(&(pid, data.address))?.clone();
        let id = self.intern(name, Primitive::Lock, type_name.split(':').next()?);
        self.remember(data, id);
        Some(id)
    }

    pub fn of_spin(
        &mut self,
        role: Role,
        word: Option<&Data>,
        variable: Option<Variable>,
        function: &str,
    ) -> ResourceId {
        if let Some(id) = word.and_then(|word| self.of_word(word)) {
            return id;
        }
        let name = variable.map_or_else(|| format!("{function}()"), |variable| variable.name());
        let id = match role {
            Role::Acquire => self.intern(name, Primitive::Lock, "spinlock"),
            Role::Barrier => self.intern(name, Primitive::Barrier, "barrier"),
            Role::Flag => self.intern(name, Primitive::Signal, "spin loop"),
        };
        word.into_iter().for_each(|word| self.remember(word, id));
        id
    }

    /// What a runtime does in place of the program's work.
    pub fn of_activity(&mut self, activity: Activity, function: &str) -> Option<ResourceId> {
        match activity {
            Activity::Pause => Some(self.intern(PAUSES, Primitive::Pause, "pause")),
            Activity::Lock => {
                let (name, type_name) = self.by_function.get(function)?.clone();
                Some(self.intern(name, Primitive::Lock, type_name.split(':').next()?))
            }
            _ => None,
        }
    }
}
