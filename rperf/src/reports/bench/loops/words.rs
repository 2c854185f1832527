//! The loops that take a word at a time, on any CPU.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::{Access, Pass};

fn each(words: &[AtomicU64], backwards: bool, visit: impl FnMut(&AtomicU64)) {
    if backwards { words.iter().rev().for_each(visit) } else { words.iter().for_each(visit) }
}

pub fn portable(words: &[AtomicU64], pass: Pass) -> u64 {
    let (mut sum, value) = (0u64, pass.stored());
    match pass.access {
        Access::Read => each(words, pass.backwards, |w| sum = sum.wrapping_add(w.load(Relaxed))),
        Access::Write | Access::Zero => each(words, pass.backwards, |w| w.store(value, Relaxed)),
        Access::ReadWrite => {
            each(words, pass.backwards, |w| w.store(w.load(Relaxed).wrapping_add(value), Relaxed))
        }
    }
    sum
}

/// Carries a running sum from word to word, and returns it. perf asks anew at each word whether to
/// read and whether to write; that is part of what it measures, so this does too.
pub fn dependent(words: &[AtomicU64], pass: Pass) -> u64 {
    if pass.access == Access::Zero {
        // SAFETY: the bytes are those of `words`, which may be written through a shared reference.
        unsafe { libc::memset(words.as_ptr().cast_mut().cast(), 0, size_of_val(words)) };
        return pass.value;
    }
    let switches = [Access::Write, Access::Read].map(|only| AtomicBool::new(pass.access != only));
    let [reads, writes] = black_box(&switches);
    let mut sum = pass.value;
    each(words, pass.backwards, |word| {
        if reads.load(Relaxed) {
            sum = sum.wrapping_add(word.load(Relaxed));
        }
        if writes.load(Relaxed) {
            word.store(sum.wrapping_add(1), Relaxed);
        }
    });
    sum
}
