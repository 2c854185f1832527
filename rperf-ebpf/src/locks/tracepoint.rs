//! The events of system calls. A program on one returns [`PASS_ON`].

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::TracePointContext;

/// Other users of the tracepoint still get their event.
pub const PASS_ON: u32 = 1;

/// A system call's argument, or its result. They follow the event's header and the call's number.
#[inline(always)]
pub fn field(context: &TracePointContext, index: usize) -> u64 {
    // SAFETY: the kernel refuses to attach a program that reads past the event's end.
    unsafe { context.as_ptr().cast::<u64>().add(2 + index).read_volatile() }
}
