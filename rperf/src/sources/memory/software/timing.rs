//! What the software engine knows of time, for estimating what sharing costs.

use std::sync::atomic::AtomicU64;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::turns::Turns;

pub struct Timing {
    /// The CPU time that a sample stands for.
    pub period_ns: f64,
    /// What an atomic update takes on this machine, on a line that no other core wants.
    pub atomic_ns: f64,
    /// What one run of an instruction took, by thread and address, where that could be counted.
    pub access_ns: FxHashMap<(u32, u64), f64>,
    pub turns: Turns,
}

/// The quickest of a few tries, since an interrupt may fall in any.
pub fn time_an_atomic() -> f64 {
    const UPDATES: u64 = 1000;
    let word = AtomicU64::new(0);
    let once = |_| {
        let start = Instant::now();
        update(&word, UPDATES);
        start.elapsed().as_nanos() as f64 / UPDATES as f64
    };
    (0..5).map(once).fold(f64::INFINITY, f64::min)
}

/// In assembly, since an unoptimised build's loop takes several times as long as its atomic.
#[cfg(target_arch = "x86_64")]
fn update(word: &AtomicU64, times: u64) {
    // SAFETY: it only adds to `word`, atomically.
    unsafe {
        std::arch::asm!(
            "2: lock inc qword ptr [{word}]",
            "dec {times}",
            "jg 2b",
            word = in(reg) word.as_ptr(),
            times = inout(reg) times => _,
            options(nostack),
        );
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn update(word: &AtomicU64, times: u64) {
    for _ in 0..times {
        std::hint::black_box(word).fetch_add(1, std::sync::atomic::Ordering::SeqCst);
    }
}
