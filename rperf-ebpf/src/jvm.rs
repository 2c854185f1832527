//! Puts a Java lock in the place of the futex on which a thread sleeps for it.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use rperf_common::jvm::{JVM_PROBES, JVM_SLOTS, JvmLayout, JvmSlot, PARKED_SLOTS, Parked};
use rperf_common::key::home_slot;
use rperf_common::lock::{FutexCall, command, kind, queue_key};

use crate::cpu::SETTINGS;
use crate::memory::pointer;
use crate::user_stack::SavedRegisters;
use crate::{setting, task};

#[map]
static JVMS: Array<JvmSlot> = Array::with_max_entries(JVM_SLOTS, BPF_F_MMAPABLE);
#[map]
static JAVA_PARKED: Array<Parked> = Array::with_max_entries(1, 0);

/// musl's condition variables sleep on a word within this many bytes of the top of the stack.
const NEAR_STACK_TOP: u64 = 4096;

/// Changes `call` if it waits for a Java lock, or wakes a thread that does. Returns whether the
/// running process is a JVM.
#[inline(never)]
pub fn translate(call: &mut FutexCall, is_wait: bool) -> bool {
    let pid = task::current_ids().pid;
    let Some(layout) = layout_of(pid) else { return false };
    let futex = queue_key(call.address, pid);
    let Some(parked) = JAVA_PARKED.get(home_slot(futex, PARKED_SLOTS)) else { return false };
    let is_known = parked.futex.get() == futex;
    if !is_wait {
        if is_known {
            *call = parked.lock.get();
        }
    } else if is_parking(call) && replace_by_lock(layout, call) {
        parked.lock.set(*call);
        parked.futex.set(futex);
    } else if is_known {
        parked.futex.set(0);
    }
    true
}

#[inline(always)]
pub fn layout_of(pid: u32) -> Option<&'static JvmLayout> {
    let slots = (0..JVM_PROBES).filter_map(|step| JVMS.get(pid.wrapping_add(step) % JVM_SLOTS));
    let slot = slots
        .take_while(|slot| slot.pid.get() != 0)
        .find(|slot| slot.pid.get() == u64::from(pid))?;
    // SAFETY: a map's element lives as long as the program, and is not written while it has a pid.
    Some(unsafe { &*slot.layout.as_ptr() })
}

/// Whether this is the wait of a condition variable. On its way to a lock, a thread may also stop
/// at a safepoint, whose futex all threads share.
#[inline(always)]
pub fn is_parking(call: &FutexCall) -> bool {
    let operation = call.kind >> kind::COMMAND_SHIFT;
    operation == command::WAIT_BITSET
        // Before glibc 2.33, without a timeout. A safepoint's futex never holds zero while it is awaited.
        || (operation == command::WAIT && call.value == 0)
        || call.address.wrapping_sub(SavedRegisters::of_current().sp()) < NEAR_STACK_TOP
}

#[inline(never)]
pub fn replace_by_lock(layout: &JvmLayout, call: &mut FutexCall) -> bool {
    let thread_pointer = pointer(task::current(), setting!(SETTINGS.layout.task_thread_pointer));
    let thread = user_word(thread_pointer.wrapping_add(layout.thread_pointer_thread));
    layout.awaited(thread, user_word).map(|lock| *call = lock).is_some()
}

#[inline(always)]
fn user_word(address: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the helper checks the address, and writes eight bytes, which are zeros on failure.
    unsafe { bpf_probe_read_user((&raw mut word).cast(), 8, address as *const _) };
    word
}
