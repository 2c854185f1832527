//! Gives each thing that threads wait on an identity and a name, from the waits themselves.

use std::sync::Arc;

use rperf_common::key::key_of;
use rperf_common::lock::{FutexCall, kind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel::{self, Asleep};
use super::sites::Frames;
use crate::decode::spin::Role;
use crate::process::{Data, Stack};
use crate::reports::lock::identity::{self, Access, Identity, Instance, Sighting};
use crate::reports::lock::report::class_of;
use crate::reports::why::report::PAUSES;
use crate::runtimes::Activity;
use crate::runtimes::native::waits::{Class, IdleKind, LockType, Use, classify};
use crate::sources::profile::{Instruction, Samples};
use crate::sources::scheduler::Recorded;
use crate::sources::scheduler::sleeps::{Awaited, Object, SleepPoint};
use crate::symbols::{Symbols, Variable};
use crate::trace::{
    FILE_LOCK, KERNEL_LOCK, LockInstance, Primitive, RUNTIME_POOL, Resource, ResourceId,
};

const IDLE_THREADS: &str = "the runtime's idle threads";

#[derive(Default)]
pub struct Resources {
    pub all: Vec<Resource>,
    pub instances: Vec<LockInstance>,
    ids: FxHashMap<(identity::Class, Primitive, String), ResourceId>,
    by_key: FxHashMap<Key, ResourceId>,
    /// By [`word_of`].
    by_word: FxHashMap<u64, ResourceId>,
    /// The addresses of those, for cache lines to be matched with.
    pub addresses: Vec<(u64, ResourceId)>,
    /// The lock that each function has waited for longest, and for how long. A runtime that spins
    /// for one of its locks does not tell for which.
    taken_in: FxHashMap<String, (u64, ResourceId)>,
}

/// What sets one instance apart from the others.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    word: u64,
    primitive: Primitive,
    /// Where the word does not tell what a thread waits for: it is the thread's own, or is a
    /// condition variable, which may serve several conditions.
    function: Option<String>,
}

/// The instances that a period's waits and samples show, before they have identities.
#[derive(Default)]
struct Census {
    indexes: FxHashMap<Key, usize>,
    /// With a process that has each, and where.
    keys: Vec<(Key, u32, Data)>,
    instances: Vec<Instance>,
}

/// A condition variable or an rwlock has two futexes side by side.
pub fn word_of(data: &Data) -> u64 {
    match data.shared {
        Some(shared) => key_of(key_of(shared.device, shared.inode), shared.offset >> 3),
        None => key_of(data.space.0, data.address >> 3),
    }
}

fn primitive_of(class: Class) -> Primitive {
    match class {
        Class::Lock(_) => Primitive::Lock,
        Class::Idle(IdleKind::Semaphore) => Primitive::Semaphore,
        Class::Idle(IdleKind::Barrier) => Primitive::Barrier,
        Class::Idle(IdleKind::Pool) => Primitive::Pool,
        Class::Idle(IdleKind::Join) => Primitive::Join,
        _ => Primitive::Signal,
    }
}

fn is_runtimes_own(activity: Activity) -> bool {
    !matches!(activity, Activity::Program | Activity::Lock)
}

impl Key {
    fn of(data: &Data, used_as: Use, frames: &Frames) -> Self {
        let is_ambiguous = used_as.is_parker || used_as.class == Class::Idle(IdleKind::Condvar);
        let function = is_ambiguous.then(|| frames.site_function().into());
        Self { word: word_of(data), primitive: primitive_of(used_as.class), function }
    }
}

impl Census {
    fn add(&mut self, key: Key, (pid, data): (u32, &Data), used_as: Use, sighting: Sighting) {
        let index = *self.indexes.entry(key).or_insert_with_key(|key| {
            self.keys.push((key.clone(), pid, data.clone()));
            let data = (!used_as.is_parker).then(|| data.clone());
            self.instances.push(Instance { data, used_as, sightings: Vec::new() });
            self.instances.len() - 1
        });
        self.instances[index].sightings.push(sighting);
    }

    /// Adds the locks that were only spun for, or whose futex calls never slept.
    fn add_samples<'a>(&mut self, samples: &Samples, frames: impl Fn(&Stack) -> &'a Frames) {
        let slept_on = FxHashSet::from_iter(self.keys.iter().map(|(key, ..)| key.word));
        let mut seen = FxHashMap::default();
        let counted = counted(samples.all.iter().map(|it| (&it.doing, it.pid, samples.each_ns)));
        for (doing, pid, waited_ns) in
            counted.into_iter().filter(|it| it.0.activity == Activity::Program)
        {
            let frames = frames(&doing.stack);
            let (data, used_as, access) = match &doing.instruction {
                Instruction::Spinning(Role::Acquire, Some(data)) => {
                    (data, Use::SPINLOCK, Access::Instruction)
                }
                Instruction::Futex(data) => {
                    (data, classify(&frames.user, kind::FUTEX, 1, None), Access::Unknown)
                }
                _ => continue,
            };
            let is_lock = used_as.is_lock() && !used_as.is_parker;
            if is_lock && !slept_on.contains(&word_of(data)) {
                let used_as = *seen.entry(word_of(data)).or_insert(used_as);
                let sighting =
                    Sighting { stack: doing.stack.clone(), access, name: None, waited_ns };
                self.add(Key::of(data, used_as, frames), (pid, data), used_as, sighting);
            }
        }
    }
}

/// Each distinct item with a process that has it and its total time, in the order first seen.
fn counted<'a, T>(items: impl Iterator<Item = (&'a Arc<T>, u32, u64)>) -> Vec<(&'a T, u32, u64)> {
    let (mut indexes, mut totals) = (FxHashMap::default(), Vec::new());
    for (item, pid, ns) in items {
        let index = *indexes.entry(Arc::as_ptr(item)).or_insert(totals.len());
        if index == totals.len() {
            totals.push((&**item, pid, 0));
        }
        totals[index].2 += ns;
    }
    totals
}

impl Resources {
    /// A lock's identity depends on all who waited for it, so all are looked at first.
    pub fn new<'a>(
        schedule: &Recorded,
        samples: &Samples,
        frames: impl Fn(&Stack) -> &'a Frames,
        symbols: &mut Symbols,
    ) -> Self {
        let sleeps = schedule.waits.iter().filter_map(|wait| {
            wait.point.as_ref().map(|point| (point, point.pid, wait.woken - wait.start))
        });
        let mut census = Census::default();
        for (point, pid, waited_ns) in counted(sleeps) {
            if let Awaited::Futex { data, used_as, name, call } = &point.awaited
                && !is_runtimes_own(point.activity)
            {
                let frames = frames(&point.stack);
                let (stack, name) = (point.stack.clone(), name.clone());
                let sighting = Sighting { stack, access: Access::Futex, name, waited_ns };
                let used_as = refined(*used_as, call, frames);
                census.add(Key::of(data, used_as, frames), (pid, data), used_as, sighting);
            }
        }
        census.add_samples(samples, &frames);

        let mut resources = Self::default();
        let identities = identity::identify(&census.instances, symbols);
        let all = census.keys.into_iter().zip(census.instances).zip(identities);
        for (((key, pid, data), instance), identity) in all {
            let id = resources.add_instance((pid, &data), instance.used_as, identity);
            for sighting in instance.sightings.iter().filter(|_| key.primitive == Primitive::Lock) {
                let function = frames(&sighting.stack).site_function();
                let longest = resources.taken_in.entry(function.into()).or_insert((0, id));
                *longest = (sighting.waited_ns, id).max(*longest);
            }
            resources.by_key.insert(key, id);
        }
        resources
    }

    fn add_instance(
        &mut self,
        (pid, data): (u32, &Data),
        used_as: Use,
        Identity { class, name }: Identity,
    ) -> ResourceId {
        let id = self.identified(
            class.clone(),
            &name,
            primitive_of(used_as.class),
            used_as.class.family(),
        );
        if let (identity::Class::Anonymous(_), Some((binary, _))) = (class, name.split_once("+0x"))
        {
            self.all[id].name = {
                let binary = binary.trim_start_matches("under ");
                format!("({} in {binary})", used_as.class.family())
            };
        } else if self.all[id].name != name {
            self.all[id].name = class_of(&name);
        }
        self.remember(data, id);
        let (address, queue) = ((!used_as.is_parker).then_some(data.address), word_of(data));
        let pid = Some(pid);
        self.instances.push(LockInstance {
            resource: id,
            queue,
            name,
            pid,
            address,
            owners: Vec::new(),
        });
        id
    }

    /// A lock that was seen held, but never waited for. `fallback` names one that is no global.
    pub fn of_held(
        &mut self,
        (pid, data): (u32, &Data),
        used_as: Use,
        fallback: String,
        symbols: &mut Symbols,
    ) -> ResourceId {
        let instance = Instance { data: Some(data.clone()), used_as, sightings: Vec::new() };
        let identity = match identity::identify(&[instance], symbols).pop() {
            Some(global @ Identity { class: identity::Class::Global(..), .. }) => global,
            _ => Identity { class: identity::Class::Named(fallback.clone()), name: fallback },
        };
        self.add_instance((pid, data), used_as, identity)
    }

    /// For what has no identity but its name.
    pub fn intern(
        &mut self,
        name: impl Into<String>,
        primitive: Primitive,
        type_name: &str,
    ) -> ResourceId {
        let name = name.into();
        self.identified(identity::Class::Named(name.clone()), &name, primitive, type_name)
    }

    fn identified(
        &mut self,
        class: identity::Class,
        name: &str,
        primitive: Primitive,
        type_name: &str,
    ) -> ResourceId {
        *self.ids.entry((class, primitive, type_name.into())).or_insert_with(|| {
            self.all.push(Resource { name: name.into(), primitive, type_name: type_name.into() });
            self.all.len() - 1
        })
    }

    pub fn remember(&mut self, data: &Data, id: ResourceId) {
        if self.by_word.insert(word_of(data), id).is_none() {
            self.addresses.push((data.address, id));
        }
    }

    /// A lock that is in no process's memory.
    fn of_object(&mut self, lock: &Object, lock_type: LockType) -> (ResourceId, u64) {
        let type_name = if lock_type == LockType::File { FILE_LOCK } else { lock_type.name() };
        let resource = self.intern(&lock.name, Primitive::Lock, type_name);
        self.note_instance(resource, lock.id)
    }

    fn note_instance(&mut self, resource: ResourceId, queue: u64) -> (ResourceId, u64) {
        let key = Key {
            word: key_of(queue, resource as u64),
            primitive: Primitive::Lock,
            function: None,
        };
        if self.by_key.insert(key, resource).is_none() {
            let name = self.all[resource].name.clone();
            self.instances.push(LockInstance { resource, queue, name, ..Default::default() });
        }
        (resource, queue)
    }

    /// The resource that a thread sleeps on, and its queue.
    pub fn of_sleep(&mut self, point: &SleepPoint, frames: &Frames) -> (ResourceId, u64) {
        let (function, process) = (frames.site_function(), u64::from(point.pid));
        // A call that makes or awaits a child can also sleep on one of the kernel's locks.
        let is_in_kernel = match point.awaited {
            Awaited::Child => matches!(kernel::asleep(&frames.kernel), Asleep::Lock(_)),
            _ => matches!(point.awaited, Awaited::Kernel),
        };
        match (&point.awaited, point.activity) {
            // A signal stops a runtime's idle threads too.
            (Awaited::Stopped, _) => super::schedule::resource_of(point, function, self),
            (_, Activity::Pause) => (self.intern(PAUSES, Primitive::Pause, "pause"), process),
            (
                Awaited::Futex { data, .. },
                Activity::Scheduler | Activity::Collector | Activity::Compiler,
            ) => {
                let id = self.intern(IDLE_THREADS, Primitive::Pool, RUNTIME_POOL);
                self.remember(data, id);
                (id, process)
            }
            (_, Activity::Scheduler) => {
                (self.intern(IDLE_THREADS, Primitive::Pool, RUNTIME_POOL), process)
            }
            (Awaited::Futex { data, used_as, call, .. }, _) => {
                let used_as = refined(*used_as, call, frames);
                // A point that no wait of the schedule has is not in the census.
                let id = self.by_key.get(&Key::of(data, used_as, frames)).copied().unwrap_or_else(
                    || {
                        let (class, name) = (used_as.class, format!("{function}()"));
                        self.intern(name, primitive_of(class), class.family())
                    },
                );
                (id, word_of(data))
            }
            (Awaited::NamedLock(lock), _) => self.of_object(lock, LockType::Postgres),
            (Awaited::FileLock(file), _) => self.of_object(file, LockType::File),
            _ if is_in_kernel => match kernel::asleep(&frames.kernel) {
                Asleep::Lock(taker) => {
                    let resource = self.kernel_lock(&taker);
                    self.note_instance(resource, process)
                }
                Asleep::Page => (self.intern("pages", Primitive::Device, "fault"), process),
                Asleep::Disk => (self.intern("the disk", Primitive::Device, "disk"), process),
                Asleep::Other(sleeper) => (
                    self.intern(format!("the kernel's {sleeper}"), Primitive::Device, "kernel"),
                    process,
                ),
            },
            _ => super::schedule::resource_of(point, frames.own_function(), self),
        }
    }

    pub fn kernel_lock(&mut self, taker: &str) -> ResourceId {
        self.intern(format!("{taker}()"), Primitive::Lock, KERNEL_LOCK)
    }

    /// `None` if nobody was seen to wait on the word.
    pub fn of_word(&self, data: &Data) -> Option<ResourceId> {
        self.by_word.get(&word_of(data)).copied()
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
                let gil = || self.all.iter().position(|it| it.type_name == LockType::Gil.name());
                self.taken_in.get(function).map(|(_, id)| *id).or_else(gil)
            }
            _ => None,
        }
    }
}

/// Debug info may show an inlined function that tells what a wait is.
fn refined(used_as: Use, call: &FutexCall, frames: &Frames) -> Use {
    match used_as {
        Use::UNKNOWN => Use { is_parker: false, ..classify(&frames.user, kind::FUTEX, 1, None) },
        known => known.with_call(call.kind),
    }
}
