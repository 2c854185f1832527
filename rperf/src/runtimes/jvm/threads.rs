//! The JVM's threads, what they wait for, and who owns that.

use super::classes::Class;
use super::heap::Heap;
use super::vm::{Vm, element};

const MOST_THREADS: u64 = 65_536;
/// A monitor's owner is this while only its own stack of locks shows that it is.
const ANONYMOUS_OWNER: u64 = 1;
const MOST_FAST_LOCKS: u64 = 16;
/// How far from its descriptor the C library keeps a thread's `pthread_setspecific` values.
const THREAD_DATA_BYTES: usize = 4096;

/// By the address of its `JavaThread`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread(pub u64);

/// The first is the one that started the JVM, or the one that waits to end it.
pub fn all(vm: &Vm) -> Option<Vec<Thread>> {
    let list = vm.pointer(0, "ThreadsSMRSupport::_java_thread_list")?;
    let count = vm.get(list, "ThreadsList::_length")?.min(MOST_THREADS);
    let bytes = vm.bytes(vm.pointer(list, "ThreadsList::_threads")?, 8 * count)?;
    Some(bytes.as_chunks().0.iter().map(|word| Thread(u64::from_le_bytes(*word))).collect())
}

/// Where the fields of a `java.lang.Thread` are.
pub struct ThreadFields {
    pub park_blocker: u64,
    /// Points back to the `JavaThread`.
    java_thread: u64,
}

impl ThreadFields {
    /// `None` until the JVM has loaded the class.
    pub fn read(vm: &Vm) -> Option<Self> {
        let class = Class::of_threads(vm)?;
        Some(Self {
            park_blocker: class.field_offset(vm, "parkBlocker")?,
            java_thread: class.field_offset(vm, "eetop")?,
        })
    }

    /// The thread that holds a lock of `java.util.concurrent` exclusively.
    pub fn lock_owner(&self, vm: &Vm, heap: &Heap, lock: u64) -> Option<Thread> {
        let ownable = "java.util.concurrent.locks.AbstractOwnableSynchronizer";
        let ownable = heap.class_of(vm, lock)?.ancestor(vm, ownable)?;
        let owner =
            heap.through_field(vm, lock, ownable.field_offset(vm, "exclusiveOwnerThread")?)?;
        Some(Thread(vm.word(owner.wrapping_add(self.java_thread))?))
    }
}

impl Thread {
    fn native(self, vm: &Vm) -> Option<u64> {
        vm.pointer(self.0, vm.either("JavaThread::_osthread", "Thread::_osthread"))
    }

    /// In the JVM's own pid namespace.
    pub fn tid(self, vm: &Vm) -> Option<u32> {
        vm.get(self.native(vm)?, "OSThread::_thread_id")?.try_into().ok()
    }

    pub fn pthread(self, vm: &Vm) -> Option<u64> {
        vm.pointer(self.native(vm)?, "OSThread::_pthread_id")
    }

    pub fn has_on_stack(self, vm: &Vm, address: u64) -> bool {
        let depth =
            vm.get(self.0, "JavaThread::_stack_base").and_then(|base| base.checked_sub(address));
        depth.is_some_and(|depth| Some(depth) <= vm.get(self.0, "JavaThread::_stack_size"))
    }

    /// Its `java.lang.Thread`.
    pub fn object(self, vm: &Vm, heap: &Heap) -> Option<u64> {
        heap.through_handle(vm, vm.address(self.0, "JavaThread::_threadObj")?)
    }

    /// The offsets from its `pthread_t` at which the C library holds a pointer to it.
    fn own_pointers(self, vm: &Vm) -> Option<Vec<u64>> {
        let data = vm.bytes_up_to(self.pthread(vm)?, THREAD_DATA_BYTES)?;
        let words = data.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        Some(
            (0..)
                .step_by(8)
                .zip(words)
                .filter(|(_, word)| *word == self.0)
                .map(|(at, _)| at)
                .collect(),
        )
    }

    fn has_fast_lock(self, vm: &Vm, heap: &Heap, object: u64) -> Option<bool> {
        let stack = vm.address(self.0, "JavaThread::_lock_stack")?;
        let (first, end) =
            (vm.address(stack, "LockStack::_base[0]")?, vm.get(stack, "LockStack::_top")?);
        let count = self.0.wrapping_add(end).checked_sub(first)? / 8;
        let held = (0..count.min(MOST_FAST_LOCKS)).filter_map(|at| vm.word(element(first, at, 8)));
        Some(held.into_iter().any(|held| held == object || heap.0.uncoloured(held) == object))
    }
}

/// The offset from any thread's `pthread_t` of its pointer to its `JavaThread`. The JVM keeps one
/// with `pthread_setspecific`, and where that puts it is the C library's secret.
pub fn own_pointer_offset(vm: &Vm, threads: &[Thread]) -> Option<u64> {
    // The JVM frees its list whenever a thread starts, and malloc then overwrites the first entry.
    let (first, others) = threads.split_first()?;
    let first = first.own_pointers(vm)?;
    let others = Vec::from_iter(others.iter().take(3).filter_map(|it| it.own_pointers(vm)));
    (!others.is_empty()).then_some(())?;
    first.into_iter().find(|offset| others.iter().all(|other| other.contains(offset)))
}

pub fn monitor_object(vm: &Vm, heap: &Heap, monitor: u64) -> Option<u64> {
    heap.through_handle(vm, vm.address(monitor, "ObjectMonitor::_object")?)
}

pub fn monitor_owner(vm: &Vm, heap: &Heap, threads: &[Thread], monitor: u64) -> Option<Thread> {
    let owner = vm.pointer(monitor, "ObjectMonitor::_owner")?;
    let find = |is_it: &dyn Fn(Thread) -> bool| threads.iter().copied().find(|one| is_it(*one));
    if owner == ANONYMOUS_OWNER {
        let on_stack = vm.has("ObjectMonitor::_stack_locker");
        if on_stack && let Some(lock) = vm.pointer(monitor, "ObjectMonitor::_stack_locker") {
            return find(&|thread| thread.has_on_stack(vm, lock));
        }
        let object = monitor_object(vm, heap, monitor)?;
        find(&|thread| thread.has_fast_lock(vm, heap, object) == Some(true))
    } else if vm.has("JavaThread::_monitor_owner_id") {
        find(&|thread| vm.get(thread.0, "JavaThread::_monitor_owner_id") == Some(owner))
    } else {
        // One that locked it before anybody waited left an address in its own stack.
        find(&|thread| thread.0 == owner).or_else(|| find(&|thread| thread.has_on_stack(vm, owner)))
    }
}
