//! Tells the probes how to find the lock that one of a JVM's threads sleeps for.

use rperf_common::jvm::{FREED, JVM_PROBES, JVM_SLOTS, JvmLayout, JvmSlot, NAME_SKIPPED};

use super::heap::Heap;
use super::threads::{self, ThreadFields};
use super::vm::Vm;
use crate::kernel::mapped_array::MappedArray;

/// `None` until the JVM has two threads. `descriptor_bytes` is how far a thread's `pthread_t` lies
/// below its thread pointer.
pub fn layout(
    vm: &Vm,
    heap: &Heap,
    fields: &ThreadFields,
    descriptor_bytes: u64,
) -> Option<JvmLayout> {
    let threads = threads::all(vm)?;
    let offset = |field| u32::try_from(vm.offset(field)?).ok();
    Some(JvmLayout {
        heap: heap.0,
        java_thread_vtable: vm.word(threads.first()?.0)?,
        thread_pointer_thread: threads::own_pointer_offset(vm, &threads)?
            .wrapping_sub(descriptor_bytes),
        thread_pending_monitor: offset("JavaThread::_current_pending_monitor")?,
        // This one is also right for a virtual thread that is pinned to its carrier.
        thread_object: offset(vm.either("JavaThread::_vthread", "JavaThread::_threadObj"))?,
        monitor_object: offset("ObjectMonitor::_object")?,
        object_park_blocker: fields.park_blocker.try_into().ok()?,
        class_name: offset("Klass::_name")?,
        class_root: offset("Klass::_primary_supers[0]")?.checked_add(8)?,
        symbol_part: offset("Symbol::_body")?.checked_add(NAME_SKIPPED)?,
        monitor_owner: offset("ObjectMonitor::_owner").unwrap_or(0),
    })
}

/// A JVM's slot in the probes' table, which is freed with it.
pub struct Registration {
    table: MappedArray<JvmSlot>,
    slot: Option<usize>,
}

impl Registration {
    pub fn new(table: MappedArray<JvmSlot>) -> Self {
        Self { table, slot: None }
    }

    pub fn enter(&mut self, pid: u32, layout: JvmLayout) {
        let mut slots = (0..JVM_PROBES).map(|step| (pid.wrapping_add(step) % JVM_SLOTS) as usize);
        self.slot = slots.find(|slot| matches!(self.table[*slot].pid.get(), 0 | FREED));
        if let Some(slot) = self.slot {
            self.table[slot].layout.set(layout);
            std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
            self.table[slot].pid.set(pid.into());
        }
    }

    pub fn is_entered(&self) -> bool {
        self.slot.is_some()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.slot.iter().for_each(|slot| self.table[*slot].pid.set(FREED));
    }
}
