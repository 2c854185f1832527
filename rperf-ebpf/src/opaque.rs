//! Keeps loading quick. The verifier walks the rest of a program again for each value that a
//! branch can leave behind, so what outlives a branch is hidden from it, or found without one.

use rperf_common::cpu::Cpu;

/// `value`, of which the verifier then knows nothing.
#[inline(always)]
pub fn hidden(cpu: &Cpu, value: u64) -> u64 {
    // Or the compiler would keep the two apart until the result is used.
    core::hint::black_box(value ^ cpu.zero.get())
}

/// 1 for zero, else 0.
#[inline(always)]
pub fn is_zero(word: u64) -> u64 {
    (core::hint::black_box(word | word.wrapping_neg()) >> 63) ^ 1
}
