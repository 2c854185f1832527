//! What the CPU clock and the watchpoints send to user space.

use bytemuck::{Pod, Zeroable};

use crate::holdings::Reading;
use crate::user_stack::UserStack;

/// The words of x86-64's `pt_regs`, and which of them is the instruction pointer.
pub const X86_WORDS: usize = 21;
pub const X86_IP: usize = 16;
/// The same for arm64's `user_pt_regs`.
pub const ARM_WORDS: usize = 34;
pub const ARM_IP: usize = 32;

/// The innermost frames of a kernel stack are enough to tell what the kernel is doing.
pub const KERNEL_FRAMES: usize = 24;

/// The number of the tick at `time`. Ticks that are in step fall on the multiples of the period.
#[inline(always)]
pub fn tick_at(time: u64, period_ns: u64) -> u64 {
    time.wrapping_add(period_ns / 2).checked_div(period_ns).unwrap_or(0)
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ClockSettings {
    pub period_ns: u64,
    /// How many registers a program's context starts with, which tells the architecture.
    pub register_words: u64,
    pub times_reference_loop: u64,
}

/// A thread's registers, at a tick of the CPU clock or a watchpoint's hit.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RegisterSample {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The address that a watchpoint was set on. Zero for the clock.
    pub watched: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u64,
    /// In the kernel's order. Words past the architecture's last are not set.
    pub registers: [u64; ARM_WORDS],
}

/// A tick that also copied the thread's stacks. Its registers may be the kernel's.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct StackSample {
    pub sample: RegisterSample,
    /// The system call that the thread is in, or a negative number; and its first argument.
    pub system_call: i64,
    pub argument: u64,
    /// How long a fixed loop took on this CPU just now, or zero.
    pub reference_ns: u64,
    /// Leaf first, up to the first zero.
    pub kernel_frames: [u64; KERNEL_FRAMES],
    pub locks: Reading,
    pub user: UserStack,
}
