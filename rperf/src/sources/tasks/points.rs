//! Gives each of a runtime's waits its site, its resource and its queue.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::meaning::function_of;
use super::sampler::Awaited;
use crate::process::Stack;
use crate::reports::lock::identity::{self, Access, Instance, Sighting};
use crate::reports::lock::report::class_of;
use crate::reports::why::report::PAUSES;
use crate::runtimes::native::waits::{Class, Use};
use crate::runtimes::tasks::{Interpreter, WaitKind};
use crate::trace::{Primitive, ResourceId, SiteId, WaitPoint};
use crate::tracer::naming::sites::Frames;
use crate::tracer::source::Builder;

/// A stack that tasks waited in.
#[derive(Clone)]
pub struct Place {
    pub site: SiteId,
    pub kind: WaitKind,
    /// The outermost function that is not the runtime's.
    pub entry: Option<Rc<str>>,
}

pub struct Points {
    pid: u32,
    interpreter: Interpreter,
    places: FxHashMap<(Stack, WaitKind), Place>,
    /// By queue. A lock is taken in many places, and has one name.
    locks: FxHashMap<u64, ResourceId>,
    /// A lock that each function waited for.
    pub taken_in: FxHashMap<String, ResourceId>,
}

impl Points {
    /// The locks that uprobes see have rows in the lock report, and get the names that those have.
    pub fn new<'a>(
        pid: u32,
        interpreter: Interpreter,
        waits: impl Iterator<Item = (&'a Awaited, &'a Range<u64>)>,
        builder: &mut Builder,
    ) -> Self {
        let (places, locks, taken_in) = Default::default();
        let mut points = Self { pid, interpreter, places, locks, taken_in };
        let mut instances = BTreeMap::new();
        for (awaited, time) in waits {
            let kind = points.place(awaited, builder).kind;
            let Some(lock_type) = kind.lock_type.filter(|_| kind.is_probed) else { continue };
            let Instance { sightings, .. } =
                instances.entry(awaited.queue(pid, kind)).or_insert_with(|| Instance {
                    data: awaited.object(kind),
                    used_as: Use { class: Class::Lock(lock_type), ..Use::UNKNOWN },
                    sightings: Vec::new(),
                });
            let waited_ns = time.end.saturating_sub(time.start);
            match sightings.iter_mut().find(|sighting| sighting.stack == awaited.stack) {
                Some(sighting) => sighting.waited_ns += waited_ns,
                None => {
                    let (stack, access) = (awaited.stack.clone(), Access::Unknown);
                    sightings.push(Sighting { stack, access, name: None, waited_ns });
                }
            }
        }
        let (queues, instances): (Vec<_>, Vec<_>) = instances.into_iter().unzip();
        let identities = identity::identify(&instances, builder.symbols);
        for ((queue, instance), identity) in queues.into_iter().zip(instances).zip(identities) {
            let (name, type_name) = (class_of(&identity.name), instance.used_as.class.family());
            points.locks.insert(queue, builder.resources.intern(name, Primitive::Lock, type_name));
        }
        points
    }

    pub fn place(&mut self, awaited: &Awaited, builder: &mut Builder) -> Place {
        let place = self.places.entry((awaited.stack.clone(), awaited.kind)).or_insert_with(|| {
            let (user, kind) = awaited.interpret(self.interpreter, builder.symbols);
            let entry = user.iter().rfind(|named| !named.is_runtime);
            let entry = entry.map(|named| named.frame.function.as_str().into());
            let site = builder.sites.intern(&Frames { kernel: Vec::new(), user }, false, None);
            Place { site, kind, entry }
        });
        place.clone()
    }

    pub fn of(&mut self, awaited: &Awaited, builder: &mut Builder) -> (Place, WaitPoint) {
        let place @ Place { site, kind, .. } = self.place(awaited, builder);
        let Builder { symbols, sites, resources, .. } = builder;
        let queue = awaited.queue(self.pid, kind);
        let function = function_of(&sites.all[site].site);
        // Readers and writers wait for one lock.
        let type_name = kind.type_name.split(':').next().unwrap_or_default();
        let mut intern = |name: String| resources.intern(name, kind.primitive, type_name);
        let resource = match kind.primitive {
            Primitive::Lock | Primitive::Semaphore => *(self.locks.entry(queue))
                .or_insert_with(|| intern(awaited.lock_name(kind, &sites.all[site].site, symbols))),
            Primitive::Pause => intern(PAUSES.into()),
            Primitive::Timer => intern(function.into()),
            _ => intern(format!("a {type_name} in {function}")),
        };
        if let Some(lock) = awaited.object(kind).filter(|_| kind.is_probed) {
            // Its word is read too, and that is not another lock.
            resources.remember(&lock, resource);
        }
        if kind.primitive == Primitive::Lock && !self.taken_in.contains_key(function) {
            self.taken_in.insert(function.into(), resource);
        }
        (place, WaitPoint { resource, site, queue })
    }
}
