//! Memory that several CPUs, and user space, use at once.

use core::cell::UnsafeCell;

/// An integer in a memory-mapped BPF array, or a record of them that may be read torn.
/// `core`'s atomics lack most operations on BPF.
#[repr(transparent)]
pub struct Shared<T>(UnsafeCell<T>);

// SAFETY: every access is one volatile or atomic operation on an aligned integer.
unsafe impl<T: bytemuck::Pod> Sync for Shared<T> {}

// SAFETY: it has the layout of `T`, for which zeros are valid.
unsafe impl<T: bytemuck::Pod> bytemuck::Zeroable for Shared<T> {}

impl<T: bytemuck::Pod> Shared<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the cell is live and aligned, and any bits are a valid `T`.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: as in `get`; no reference to the cell's inside ever exists.
        unsafe { self.0.get().write_volatile(value) }
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.0.get()
    }
}

/// A type that can be the element of a memory-mapped BPF array.
///
/// # Safety
/// Every field is a [`Shared`], or is made of them, so that it may change behind a reference and
/// any bits are valid.
pub unsafe trait Mappable {}

// SAFETY: this is the base case of the rule.
unsafe impl<T: bytemuck::Pod> Mappable for Shared<T> {}

/// Zeroes a slot that no probe is using.
pub fn clear<T: Mappable>(slot: &T) {
    // SAFETY: all of a `Mappable` may change behind a reference, and zeros are valid for it.
    unsafe { core::ptr::from_ref(slot).cast_mut().write_bytes(0, 1) }
}
