//! Times a fixed loop, which shows how fast this CPU is now. A core is slower while its sibling thread
//! is busy, which a virtual machine cannot see otherwise, and efficiency cores are slower always.

use core::hint::black_box;

use crate::cpu::now;

const ROUNDS: u64 = 128;

/// In nanoseconds, of which it takes some hundred. It is exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_time_reference_loop(seed: u64) -> u64 {
    let start = now();
    // Three independent chains keep the core's units busy, which is what siblings compete for.
    let mut chains = [(seed, start), (seed ^ start, !seed), (!start, seed.wrapping_neg())];
    for _ in 0..black_box(ROUNDS) {
        for _ in 0..4 {
            chains = chains.map(|(sum, mixed)| (sum.wrapping_add(mixed), mixed ^ sum));
        }
    }
    black_box(chains);
    now().wrapping_sub(start)
}
