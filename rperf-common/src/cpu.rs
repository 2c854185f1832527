//! Each CPU's own state, which all probes share. No other CPU writes to it.

use crate::cpu_ring::{Cursor, RINGS};
use crate::lock::LockCpu;
use crate::scheduler::SchedulerCpu;
use crate::shared::{Mappable, Shared};

/// In place of a thread id.
pub const INTERRUPT: u32 = u32::MAX;

pub mod state {
    pub const OFF: u32 = 0;
    /// Waits that have begun are still recorded when they end.
    pub const CLOSING: u32 = 1;
    pub const RUNNING: u32 = 2;
}

#[derive(Clone, Copy)]
pub enum Loss {
    LockTableFull,
    WaitTableFull,
    StackDropped,
    SiteTableFull,
    QueueTableFull,
    Recursion,
    UserStackDropped,
    AcquisitionDropped,
    SampleRingFull,
    ThreadTableFull,
    IntervalDropped,
    OtherNamespace,
}
pub const LOSSES: usize = Loss::OtherNamespace as usize + 1;

/// What a CPU has a separate budget of stacks for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Waiter,
    Holder,
    SpinHolder,
    UserWaiter,
    UserHolder,
    IdleWaiter,
    IdleWaker,
    NewSleep,
    KnownSleep,
    NewWakeup,
    KnownWakeup,
    Introduction,
}

const PURPOSES: usize = Purpose::Introduction as usize + 1;

#[repr(C)]
pub struct Budget {
    pub window: Shared<u64>,
    /// A wait at least this long is always taken.
    pub threshold_ns: Shared<u64>,
    pub taken: Shared<u64>,
    /// In how many windows there was more to take than the allowance.
    pub full_windows: Shared<u64>,
}

#[repr(C, align(64))]
pub struct Cpu {
    /// One of `state`.
    pub state: Shared<u32>,
    pub watched: Shared<u32>,
    /// Always zero, which the verifier cannot know.
    pub zero: Shared<u64>,
    pub random: Shared<u64>,
    /// The address of its run queue, from which its other per-CPU variables are found.
    pub run_queue: Shared<u64>,
    pub locks: LockCpu,
    pub scheduler: SchedulerCpu,
    pub rings: [Cursor; RINGS],
    pub budgets: [Budget; PURPOSES],
    pub lost: [Shared<u64>; LOSSES],
    /// Ticks of the clock that found the target in the kernel.
    pub kernel_samples: Shared<u64>,
    /// Ticks that found it in one of x86's repeated string instructions, in the kernel or not.
    pub string_samples: Shared<u64>,
    /// What a tick's interrupt takes, apart from its program.
    pub interrupt_ns: Shared<u64>,
    /// What the clock and the scheduler's programs have taken from the target's threads.
    pub probe_ns: Shared<u64>,
    /// A tick copies the stack if its number is a multiple of this. Zero for never.
    pub stack_stride: Shared<u64>,
}

// SAFETY: every field is `Shared` or made of them.
unsafe impl Mappable for Cpu {}
