//! Finds the Java lock that a HotSpot thread sleeps for.
//!
//! A Java thread always sleeps on a futex of its own, so the futex says nothing of the lock. The
//! thread's state does, but only until it wakes. So the probes read it during the system call, and
//! user space reads it for a thread that was found asleep.

use bytemuck::{Pod, Zeroable};

use crate::lock::{FutexCall, kind};
use crate::shared::{Mappable, Shared};

pub const JVM_SLOTS: u32 = 256;
/// A JVM is in one of this many slots, from that of its pid on.
pub const JVM_PROBES: u32 = 4;
/// The pid of a slot that is free again. A search stops only at one that was never used.
pub const FREED: u64 = u64::MAX;
pub const PARKED_SLOTS: u32 = 16_384;

pub const UNKNOWN_CLASS: u32 = 0;
/// In an object's first word.
const LOCK_BITS: u64 = 0b11;
const HAS_MONITOR: u64 = 0b10;

/// Eight bytes of a class's name, from after `java/util/concurrent/`, tell which it is.
pub const NAME_SKIPPED: u32 = 21;
/// `AbstractOwnableSynchronizer`, and the conditions of its subclasses.
const ABSTRACT_SYNCHRONIZER: u64 = u64::from_le_bytes(*b"locks/Ab");
const REENTRANT_LOCKS: u64 = u64::from_le_bytes(*b"locks/Re");
const STAMPED_LOCK: u64 = u64::from_le_bytes(*b"locks/St");
const COUNT_DOWN_LATCH: u64 = u64::from_le_bytes(*b"CountDow");

#[repr(C)]
pub struct JvmSlot {
    /// Set last.
    pub pid: Shared<u64>,
    pub layout: Shared<JvmLayout>,
}

/// Leads from a parked thread's futex, which its waker names, to the lock that it waits for.
#[repr(C)]
pub struct Parked {
    pub futex: Shared<u64>,
    pub lock: Shared<FutexCall>,
}

// SAFETY: both fields are `Shared`.
unsafe impl Mappable for JvmSlot {}

/// Offsets are named after the JVM's struct or Java class, and the field.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct JvmLayout {
    pub heap: HeapLayout,
    /// The first word of a `JavaThread`, which tells it from the JVM's other kinds of thread.
    pub java_thread_vtable: u64,
    /// From the CPU's thread pointer to the pointer to the `JavaThread`. It may wrap around.
    pub thread_pointer_thread: u64,
    pub thread_pending_monitor: u32,
    pub thread_object: u32,
    pub monitor_object: u32,
    pub object_park_blocker: u32,
    pub class_name: u32,
    /// To the class's outermost superclass below `Object`, which may be itself.
    pub class_root: u32,
    /// To the part of a name that is compared.
    pub symbol_part: u32,
    /// Zero if it is not known.
    pub monitor_owner: u32,
}

impl JvmLayout {
    /// The lock that `thread` is about to sleep for, as if that were a futex whose value is the
    /// lock's class. `read` gives a word of the JVM's memory, or zero.
    #[inline(always)]
    pub fn awaited(&self, thread: u64, read: impl Fn(u64) -> u64) -> Option<FutexCall> {
        let field = |base: u64, offset: u32| read(base.wrapping_add(offset.into()));
        let through_handle = |base, offset| self.heap.uncoloured(read(field(base, offset)));
        let stored_class = |object| self.heap.stored_class(field(object, self.heap.class_word));
        let lock = |address, kind: u32, class: u64| {
            Some(FutexCall { address, kind: kind::FUTEX | kind, value: class as u32 })
        };
        if read(thread) != self.java_thread_vtable {
            return None;
        }
        let monitor = field(thread, self.thread_pending_monitor);
        if monitor != 0 {
            // The collector may have moved the object. ZGC mends the handle only in its next cycle,
            // and until then other objects take the old place.
            let object = through_handle(monitor, self.monitor_object);
            let is_there = read(object) & LOCK_BITS == HAS_MONITOR;
            let class = if is_there { stored_class(object) } else { UNKNOWN_CLASS.into() };
            return lock(monitor, kind::JAVA_MONITOR, class);
        }
        let object = through_handle(thread, self.thread_object);
        let blocker = self.heap.referent(field(object, self.object_park_blocker));
        if blocker == 0 {
            return None;
        }
        let stored = stored_class(blocker);
        let class = self.heap.class_at(stored);
        let name = |class| field(field(class, self.class_name), self.symbol_part);
        match name(class) {
            REENTRANT_LOCKS | STAMPED_LOCK => lock(blocker, kind::JAVA_LOCK, stored),
            // A program may make one for each request, and none is ever a lock.
            COUNT_DOWN_LATCH => None,
            _ if name(field(class, self.class_root)) == ABSTRACT_SYNCHRONIZER => {
                lock(blocker, kind::JAVA_SYNCHRONIZER, stored)
            }
            _ => None,
        }
    }
}

/// How references and classes are stored in Java objects.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct HeapLayout {
    pub reference_base: u64,
    pub class_base: u64,
    pub class_mask: u64,
    pub reference_shift: u32,
    pub has_narrow_references: u32,
    /// Generational ZGC keeps its marks below the address.
    pub has_coloured_references: u32,
    /// The offset of the word of an object's header that holds its class, and the class's first bit.
    pub class_word: u32,
    pub class_bit: u32,
    pub class_shift: u32,
}

impl HeapLayout {
    /// The address in a reference of full width.
    #[inline(always)]
    pub fn uncoloured(&self, reference: u64) -> u64 {
        // The address starts above the one of bits 12 to 15 that is set. On arm64 three of them
        // are set, and it starts above all four.
        let marks = reference >> 12 & 0xf;
        match marks {
            _ if self.has_coloured_references == 0 => reference,
            1 | 2 | 4 => reference >> (13 + marks / 2),
            _ => reference >> 16,
        }
    }

    /// The object that a field refers to, or zero. Only the low half of a narrow one is used.
    #[inline(always)]
    pub fn referent(&self, field: u64) -> u64 {
        match field as u32 {
            _ if self.has_narrow_references == 0 => self.uncoloured(field),
            0 => 0,
            narrow => {
                self.reference_base.wrapping_add(u64::from(narrow) << (self.reference_shift & 31))
            }
        }
    }

    /// An object's class as its header has it, which is mostly compressed.
    #[inline(always)]
    pub fn stored_class(&self, header: u64) -> u64 {
        header >> (self.class_bit & 63) & self.class_mask
    }

    #[inline(always)]
    pub fn class_at(&self, stored: u64) -> u64 {
        self.class_base.wrapping_add(stored << (self.class_shift & 31))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_monitor_has_no_class_where_its_object_has_moved_away() {
        let heap = HeapLayout { class_bit: 42, class_mask: u32::MAX.into(), ..Default::default() };
        let layout = JvmLayout { heap, thread_pending_monitor: 8, ..Default::default() };
        let (thread, monitor, handle, object) = (0x100, 0x200, 0x300, 0x400);
        let class = |header: u64| {
            let memory = [(thread + 8, monitor), (monitor, handle), (handle, object)];
            let read = |address| match memory.iter().find(|(at, _)| *at == address) {
                Some((_, word)) => *word,
                None if address == object => header,
                None => 0,
            };
            layout.awaited(thread, read).map(|lock| (lock.address, lock.value))
        };
        assert_eq!(class(7 << 42 | 0b10), Some((monitor, 7)));
        // A new object, one that is locked without a monitor, and a forwarding pointer.
        for bits in [0b01, 0b00, 0b11] {
            assert_eq!(class(9 << 42 | bits), Some((monitor, UNKNOWN_CLASS)));
        }
    }
}
