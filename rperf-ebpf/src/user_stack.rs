//! Copies a thread's user registers and the top of its stack, for user space to unwind.

use aya_ebpf::bindings::{
    BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_probe_read_user, bpf_task_pt_regs,
};
use aya_ebpf::maps::RingBuf;
use rperf_common::user_stack::{STACK_CHUNK, UserRegisters, UserStack};

use crate::cpu::{SETTINGS, now};
use crate::memory::read;
use crate::{python, scope, setting, task};

/// The registers with which a thread entered the kernel, by their address.
#[derive(Clone, Copy)]
pub struct SavedRegisters(pub u64);

impl SavedRegisters {
    #[inline(always)]
    pub fn of_current() -> Self {
        // SAFETY: neither helper can fail, and the result is only read through `read`.
        Self(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) as u64 })
    }

    #[inline(always)]
    pub fn ip(self) -> u64 {
        read(self.0, setting!(SETTINGS.registers.ip))
    }

    #[inline(always)]
    pub fn sp(self) -> u64 {
        read(self.0, setting!(SETTINGS.registers.sp))
    }

    #[inline(always)]
    pub fn for_unwinding(self) -> UserRegisters {
        UserRegisters {
            ip: self.ip(),
            sp: self.sp(),
            fp: read(self.0, setting!(SETTINGS.registers.fp)),
            lr: read(self.0, setting!(SETTINGS.registers.lr)),
        }
    }

    /// Negative if the thread entered by an interrupt or a fault.
    #[inline(always)]
    pub fn system_call(self) -> i32 {
        read::<u32>(self.0, setting!(SETTINGS.registers.system_call)) as i32
    }

    #[inline(always)]
    pub fn argument<const INDEX: usize>(self) -> u64 {
        read(self.0, setting!(SETTINGS.registers.arguments[INDEX]))
    }
}

/// The words at an address of the running process; zeros where that cannot be read.
#[inline(always)]
pub fn read_user<const WORDS: usize>(address: u64) -> [u64; WORDS] {
    let mut words = [0; WORDS];
    // SAFETY: the helper checks the address, and writes `words` and no more.
    unsafe {
        bpf_probe_read_user(words.as_mut_ptr().cast(), 8 * WORDS as u32, address as *const _)
    };
    words
}

/// Fills `stack` from the running thread.
#[inline(always)]
pub fn copy(stack: &mut UserStack) {
    let ids = task::current_ids();
    (stack.time_ns, stack.pid, stack.tid) = (now(), ids.pid, ids.tid);
    stack.comm = scope::current_comm();
    stack.registers = SavedRegisters::of_current().for_unwinding();
    python::sample(ids, &mut stack.python);
    stack.start = stack.registers.sp & !(STACK_CHUNK as u64 - 1);
    stack.length = 0;
    for chunk in &mut stack.chunks {
        let from = stack.start.wrapping_add(stack.length) as *const _;
        // SAFETY: the helper checks `from`, and writes one chunk.
        if unsafe { bpf_probe_read_user(chunk.as_mut_ptr().cast(), STACK_CHUNK as u32, from) } != 0
        {
            break;
        }
        stack.length += STACK_CHUNK as u64;
    }
}

/// The flags to submit a record with. Waking the reader costs more than the copy, so it mostly
/// comes by its own clock.
#[inline(always)]
pub fn wakeup(ring: &RingBuf, is_urgent: bool) -> u64 {
    let is_filling = ring.query(BPF_RB_AVAIL_DATA.into()) > ring.query(BPF_RB_RING_SIZE.into()) / 4;
    (if is_filling || is_urgent { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }).into()
}
