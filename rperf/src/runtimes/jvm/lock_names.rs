//! Names a Java lock after the field that it was taken from, and after its class.

use std::rc::Rc;

use rperf_common::jvm::UNKNOWN_CLASS;
use rperf_common::lock::{FutexCall, kind};

use super::bytecode::{Origin, origin_of_lock};
use super::classes::{Class, without_package};
use super::heap::Heap;
use super::methods::{BytecodeSite, JavaFrame, Position};
use super::vm::Vm;
use crate::cache::Cache;
use crate::process::Code;

const LOCKS: &str = "java.util.concurrent.locks.";
const CONDITION: &str = "Condition";
const MOST_REMEMBERED: usize = 8192;
const MOST_PLACES: usize = 32;

#[derive(Default)]
pub struct LockNames {
    /// The frames that have been seen to call a lock.
    takers: Cache<Code, Taker, MOST_REMEMBERED>,
    /// By the taker, the object's class, and whether it is waited for as a lock.
    names: Cache<(Option<BytecodeSite>, u32, bool), Option<Name>, MOST_REMEMBERED>,
    /// By their address and class.
    locks: Cache<(u64, u32), Seen, MOST_REMEMBERED>,
    /// The class that was last read for each monitor, since its object cannot always be found.
    monitors: Cache<u64, u32, MOST_REMEMBERED>,
}

struct Taker {
    frame: JavaFrame,
    /// Of the lock that it last waited for. This serves a wait that is known only by the thread's
    /// own futex: one that began before the probes ran, or that the scheduler's probes report.
    class: Option<u32>,
}

#[derive(Clone)]
enum Name {
    Variable(Rc<str>),
    /// After a method that takes it, or after its class alone.
    Description(Rc<str>),
}

#[derive(Default)]
struct Seen {
    /// Where threads have waited for it.
    places: Vec<BytecodeSite>,
    /// A lock that is passed on as an argument has one only where it is not.
    variable: Option<Rc<str>>,
}

impl LockNames {
    /// Remembers a stack's innermost frame outside the locks' own code.
    pub fn note(&mut self, frames: Vec<(Code, JavaFrame)>, sleepers_class: Option<u32>) {
        let taker = frames.into_iter().find(|(_, frame)| !is_locking(frame));
        if let Some((code, frame)) = taker {
            let class = sleepers_class.or(self.takers.get(&code).and_then(|known| known.class));
            self.takers.put(code, Taker { frame, class });
        }
    }

    pub fn places_of(&self, lock: &FutexCall) -> &[BytecodeSite] {
        self.locks.peek(&(lock.address, self.class_of(lock))).map_or(&[], |seen| &seen.places)
    }

    fn class_of(&self, lock: &FutexCall) -> u32 {
        let earlier = self.monitors.peek(&lock.address).filter(|_| lock.value == UNKNOWN_CLASS);
        earlier.copied().unwrap_or(lock.value)
    }

    fn note_class(&mut self, lock: &FutexCall) -> u32 {
        let class = self.class_of(lock);
        if lock.kind & kind::JAVA == kind::JAVA_MONITOR {
            self.monitors.put(lock.address, class);
        }
        class
    }

    pub fn get(
        &mut self,
        vm: &Vm,
        heap: &Heap,
        call: &FutexCall,
        is_lock: bool,
        stack: &[Code],
    ) -> Option<Rc<str>> {
        let is_own_futex = call.kind & kind::JAVA == 0;
        let read_class = (!is_own_futex).then(|| self.note_class(call));
        let taker = stack.iter().find(|code| self.takers.contains(*code));
        let mut taker = taker.and_then(|code| self.takers.get_mut(code));
        let place = taker.as_ref().map(|taker| taker.frame.place());
        let class = read_class.or_else(|| Some(taker.as_ref()?.class.unwrap_or(UNKNOWN_CLASS)))?;
        taker.iter_mut().for_each(|taker| taker.class = Some(class));
        let taker = taker.map(|taker| &taker.frame);
        let look_up = || {
            let class = heap.class_in_value(class).and_then(|class| class.name(vm));
            name(vm, taker, awaited_class(class.as_deref().map(short_class), is_lock))
        };
        let name = self.names.get_or_insert((place, class, is_lock), look_up).clone();
        let mut alone = Seen::default();
        let seen = match is_own_futex {
            true => &mut alone,
            false => self.locks.get_or_insert_mut((call.address, class), Seen::default),
        };
        let has_room = seen.places.len() < MOST_PLACES;
        seen.places.extend(place.filter(|place| has_room && !seen.places.contains(place)));
        match name {
            Some(Name::Variable(name)) => Some(seen.variable.insert(name).clone()),
            Some(Name::Description(name)) => seen.variable.clone().or(Some(name)),
            None => seen.variable.clone(),
        }
    }
}

/// For a stack, leaf first, that waits for an object of `class`.
pub fn of_lock_taken_in(vm: &Vm, frames: &[JavaFrame], class: Option<Class>) -> Option<Rc<str>> {
    let (taker, class) =
        (frames.iter().find(|it| !is_locking(it)), class.and_then(|it| it.name(vm)));
    let (Name::Variable(name) | Name::Description(name)) =
        name(vm, taker, class.as_deref().map(short_class))?;
    Some(name)
}

fn is_locking(frame: &JavaFrame) -> bool {
    match (frame.method.class.as_str(), frame.method.name.as_str()) {
        ("jdk.internal.misc.Unsafe" | "jdk.internal.vm.Continuation", _) => true,
        // Conditions wait through these.
        ("java.util.concurrent.ForkJoinPool", name) => name.ends_with("Block"),
        // And virtual threads, through these.
        ("java.lang.VirtualThread" | "jdk.internal.misc.VirtualThreads", name) => {
            name.starts_with("park") || name.starts_with("yield")
        }
        (class, "parkVirtualThread") => class.starts_with("java.lang.System$"),
        (class, _) => class.starts_with(LOCKS),
    }
}

/// The JDK's locks leave the waiting to an inner class.
fn short_class(class: &str) -> &str {
    match class.strip_prefix(LOCKS) {
        Some(name) if name.ends_with("$ConditionObject") => CONDITION,
        Some(name) => name.split('$').next().unwrap_or(name),
        None => without_package(class),
    }
}

/// One call of `await` waits for a condition and then for its lock, so the class that was last seen
/// there may be the other's.
fn awaited_class(seen: Option<&str>, is_lock: bool) -> Option<&str> {
    match seen {
        Some(CONDITION) if is_lock => Some("Lock"),
        Some(class) if !is_lock && class.starts_with("Reentrant") => Some(CONDITION),
        _ => seen,
    }
}

/// `class` is that of the object that a thread waited for.
fn name(vm: &Vm, taker: Option<&JavaFrame>, class: Option<&str>) -> Option<Name> {
    let Some(taker) = taker else { return Some(Name::Description(class?.into())) };
    if let Some(variable) = variable(vm, taker, class) {
        return Some(Name::Variable(variable.into()));
    }
    let (owner, method) = (without_package(&taker.method.class), &taker.method.name);
    Some(Name::Description(format!("{owner}.{method}() ({})", class?).into()))
}

fn variable(vm: &Vm, taker: &JavaFrame, class: Option<&str>) -> Option<String> {
    let (method, owner) = (&taker.method, without_package(&taker.method.class));
    let field = |origin: Origin, index: u16, suffix: &str| {
        let field = method.pool.field(vm, index.into())?;
        let declared = field.descriptor.trim_start_matches('[').strip_prefix('L')?;
        let declared = declared.trim_end_matches(';').rsplit('/').next()?;
        is_the_lock(origin, declared, class).then_some(())?;
        let class = class.unwrap_or(declared);
        Some(format!("{}.{}{suffix} ({class})", without_package(&field.class), field.name))
    };
    let origin = match taker.position {
        Position::Entry if method.is_synchronized() && method.is_static() => {
            return Some(format!("{owner}.class"));
        }
        Position::Entry if method.is_synchronized() => Origin::This,
        Position::At(bci) => origin_of_lock(&method.read_bytecode(vm)?, bci)?,
        Position::Entry | Position::Unknown => return None,
    };
    match origin {
        Origin::This if method.is_static() => None,
        Origin::This => Some(format!("{owner}.this ({})", class.unwrap_or(owner))),
        Origin::Field(index) | Origin::Through(index) => field(origin, index, ""),
        Origin::Element(index) => field(origin, index, "[]"),
        Origin::Constant(index) => {
            Some(format!("{}.class", without_package(&method.pool.class_name(vm, index.into())?)))
        }
    }
}

/// Whether a field of the class `declared` can stand for the awaited object, of `class`.
fn is_the_lock(origin: Origin, declared: &str, class: Option<&str>) -> bool {
    match (origin, declared) {
        // Any other field may be the argument, as in `locks.get(key)`.
        (Origin::Through(_), _) => declared.contains("Lock"),
        // A thread that awaited a condition goes on to wait for its lock, which is another field.
        (_, CONDITION) => class.is_none_or(|class| class == CONDITION),
        // The last argument of a timed wait.
        (_, "TimeUnit" | "Date") => class == Some(declared),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_and_its_lock_never_take_each_others_name() {
        let names_field = |seen, is_lock| {
            is_the_lock(Origin::Field(1), CONDITION, awaited_class(Some(seen), is_lock))
        };
        for seen in [CONDITION, "ReentrantLock"] {
            assert!(names_field(seen, false) && !names_field(seen, true), "{seen}");
        }
    }

    #[test]
    fn a_monitor_keeps_its_class_until_another_is_read() {
        let mut names = LockNames::default();
        let kind = kind::FUTEX | kind::JAVA_MONITOR;
        let classes = [UNKNOWN_CLASS, 7, UNKNOWN_CLASS, UNKNOWN_CLASS, 9]
            .map(|value| names.note_class(&FutexCall { address: 0x200, kind, value }));
        assert_eq!(classes, [UNKNOWN_CLASS, 7, 7, 7, 9]);
    }

    #[test]
    fn an_argument_does_not_name_a_lock() {
        let (field, through, mutex) = (Origin::Field(1), Origin::Through(1), Some("ReentrantLock"));
        for (origin, declared, class, expected) in [
            (field, "Lock", mutex, true),
            (field, "TimeUnit", mutex, false),
            (field, "TimeUnit", None, false),
            (field, "Date", Some("Date"), true),
            (field, CONDITION, None, true),
            (field, CONDITION, mutex, false),
            (through, "ReadWriteLock", Some("ReentrantReadWriteLock"), true),
            (through, "String", mutex, false),
        ] {
            assert_eq!(is_the_lock(origin, declared, class), expected, "{origin:?} {declared}");
        }
    }
}
