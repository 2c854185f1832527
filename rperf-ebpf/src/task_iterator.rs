//! The context of a program that user space runs over all threads.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_seq_write, bpf_task_pt_regs};

use crate::memory::read;
use crate::user_stack::SavedRegisters;

#[repr(C)]
pub struct TaskContext {
    /// Starts with the file to write to.
    meta: *const *mut c_void,
    task: *mut c_void,
}

impl TaskContext {
    /// The address of the thread's `task_struct`, and its registers. `None` after the last thread.
    #[inline(always)]
    pub fn thread(&self) -> Option<(u64, SavedRegisters)> {
        let thread = self.task;
        if thread.is_null() {
            return None;
        }
        // The verifier allows no arithmetic on a pointer, so read it again as a number.
        let address = read(core::ptr::from_ref(&core::hint::black_box(thread)) as u64, 0);
        // SAFETY: the iterator holds a reference to the task.
        Some((address, SavedRegisters(unsafe { bpf_task_pt_regs(thread.cast()) } as u64)))
    }

    #[inline(always)]
    pub fn write<T>(&self, record: &T) {
        let bytes = core::ptr::from_ref(record).cast();
        // SAFETY: the kernel gave `meta`, and the helper reads exactly `record`.
        unsafe { bpf_seq_write((*self.meta).cast(), bytes, size_of::<T>() as u32) };
    }
}
