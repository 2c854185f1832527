//! The user part of a sampled stack, which the kernel's own threads and io_uring's workers lack.

use rperf_common::user_stack::UserStack;

use crate::process::{NamedFrame, Stack};
use crate::recorder::Session;
use crate::schema::Frame;

pub fn unwind(stack: &UserStack, session: &mut Session) -> Stack {
    if stack.registers.ip == 0 { none(session) } else { session.unwind(stack) }
}

/// For a thread that has no user code.
pub fn none(Session { processes, .. }: &mut Session) -> Stack {
    let frame = Frame { function: "a kernel worker".into(), ..Frame::default() };
    let named = processes.intern_frame(NamedFrame { frame, is_runtime: false, is_library: false });
    processes.intern_stack(named.as_slice())
}
