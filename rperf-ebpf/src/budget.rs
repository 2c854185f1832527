//! Which waits get a stack. Walking one costs several times as much as all the rest.
//!
//! Each CPU takes every stack until its allowance for the window is used. From then on it takes
//! every wait of at least a threshold, and a shorter one with a chance in proportion to its
//! length. The threshold doubles as stacks are taken, and sinks again window by window. After a
//! few seconds of that, the shares are known well enough to go on at half the rate.

use rperf_common::cpu::{Budget, Cpu, Purpose};

use crate::atomic::Atomic;
use crate::opaque::{hidden, is_zero};

/// About 134 ms.
const WINDOW_BITS: u32 = 27;
const FIRST_THRESHOLD_NS: u64 = 4096;
const LOWEST_THRESHOLD_NS: u64 = 512;
/// About four seconds.
const WINDOWS_AT_FULL_RATE: u64 = 32;
pub const KERNEL_ALLOWANCE: u64 = 64;

/// The waits and the time that a taken stack stands for.
#[derive(Clone, Copy)]
pub struct Weight {
    pub waits: u64,
    pub ns: u64,
    /// An integer, so that `opaque::hidden` can keep the verifier from walking both of its values.
    pub is_exact: u32,
}

impl Weight {
    #[inline(always)]
    pub fn exact(waits: u64, ns: u64) -> Self {
        Self { waits, ns, is_exact: 1 }
    }
}

#[inline(always)]
pub fn sample(
    cpu: &Cpu,
    purpose: Purpose,
    allowance: u64,
    now: u64,
    actual: Weight,
) -> Option<Weight> {
    let budget = current(cpu, purpose, now);
    let threshold = budget.threshold_ns.get();
    let mut weight = actual;
    if actual.ns < threshold {
        // The threshold is a power of two.
        if random(cpu) & (threshold - 1) >= actual.ns {
            return None;
        }
        let waits = (actual.waits * threshold + actual.ns / 2).checked_div(actual.ns)?;
        weight = Weight { waits, ns: threshold, is_exact: 0 };
    }
    budget.taken.add_local(1);
    let is_long_run = WINDOWS_AT_FULL_RATE.wrapping_sub(budget.full_windows.get()) >> 63;
    let until_doubling = (allowance / 8).max(4) >> is_long_run;
    if budget.taken.get() >= if threshold == 0 { allowance } else { until_doubling } {
        budget.threshold_ns.set(if threshold == 0 { FIRST_THRESHOLD_NS } else { 2 * threshold });
        budget.taken.set(0);
    }
    Some(Weight {
        waits: hidden(cpu, weight.waits),
        ns: hidden(cpu, weight.ns),
        is_exact: hidden(cpu, weight.is_exact.into()) as u32,
    })
}

/// A plain cap, for stacks that carry no time.
#[inline(always)]
pub fn take(cpu: &Cpu, purpose: Purpose, allowance: u64, now: u64) -> bool {
    let budget = current(cpu, purpose, now);
    budget.taken.add_local(1);
    budget.taken.get() <= allowance
}

#[inline(always)]
fn current(cpu: &Cpu, purpose: Purpose, now: u64) -> &Budget {
    let budget = &cpu.budgets[purpose as usize];
    let windows = (now >> WINDOW_BITS).wrapping_sub(budget.window.get());
    if windows != 0 {
        budget.full_windows.add_local(1 - is_zero(budget.threshold_ns.get()));
        let lower = budget.threshold_ns.get() / 2;
        budget.threshold_ns.set(if windows == 1 && lower >= LOWEST_THRESHOLD_NS {
            lower
        } else {
            0
        });
        budget.window.add_local(windows);
        budget.taken.set(0);
    }
    budget
}

#[inline(always)]
fn random(cpu: &Cpu) -> u64 {
    let next = cpu.random.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    cpu.random.set(next);
    next >> 20
}
