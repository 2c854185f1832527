//! The loops that move memory. The vector ones are assembly, so no compiler can drop their work,
//! and threads may race on the same words as they do with relaxed atomics.

#[cfg(target_arch = "aarch64")]
mod neon;
mod words;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::memory::{Pages, Region};

/// What a vector loop moves in one turn, and the alignment that it needs.
const BLOCK_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kernel {
    Avx512,
    Avx2,
    Neon,
    Portable,
    /// perf's pattern, in which each word depends on the one before.
    Scalar,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    Read,
    Write,
    #[default]
    ReadWrite,
    Zero,
}

/// How a loop that only writes treats the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Stores {
    Cached,
    NonTemporal,
}

/// One trip over some words. A read sums them, a write stores `value`, and both add `value`.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub access: Access,
    pub stores: Stores,
    pub backwards: bool,
    pub value: u64,
}

/// The whole blocks of a pass, as a vector loop takes them. There is at least one.
struct Blocks {
    first: *const AtomicU64,
    count: usize,
    step: isize,
}

impl Pass {
    fn stored(self) -> u64 {
        if self.access == Access::Zero { 0 } else { self.value }
    }
}

impl Kernel {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Those that this CPU can run, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied().filter(|kernel| kernel.is_available())
    }

    pub fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => is_x86_feature_detected!("avx512f"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2"),
            Self::Neon => cfg!(target_arch = "aarch64"),
            other => !other.is_vector(),
        }
    }

    pub fn is_vector(self) -> bool {
        !matches!(self, Self::Portable | Self::Scalar)
    }

    /// Returns the sum of the words if the pass only reads.
    pub fn run(self, words: &[AtomicU64], pass: Pass) -> u64 {
        match self {
            Self::Scalar => return words::dependent(words, pass),
            Self::Portable => return words::portable(words, pass),
            _ => assert!(self.is_available()),
        }
        let skipped = words.as_ptr().align_offset(BLOCK_BYTES).min(words.len());
        let (head, aligned) = words.split_at(skipped);
        let (body, tail) = aligned.as_chunks::<{ BLOCK_BYTES / 8 }>();
        let edges = words::portable(head, pass).wrapping_add(words::portable(tail, pass));
        if body.is_empty() {
            return edges;
        }
        let (first, step) = if pass.backwards { (body.len() - 1, -1) } else { (0, 1) };
        let blocks = Blocks {
            first: body.as_ptr().wrapping_add(first).cast(),
            count: body.len(),
            step: step * BLOCK_BYTES as isize,
        };
        // SAFETY: the CPU has the instructions, and the blocks are aligned and lie in `words`,
        // which may be written through a shared reference.
        let lanes: [u64; 8] = unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => x86::avx512(blocks, pass),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => x86::avx2(blocks, pass),
                #[cfg(target_arch = "aarch64")]
                Self::Neon => neon::run(blocks, pass),
                _ => unreachable!("{self:?} is not available"),
            }
        };
        lanes.into_iter().fold(edges, u64::wrapping_add)
    }

    /// Checks, on this very CPU, that the loop does all the work that the portable one does.
    pub fn verify(self, access: Access) -> Result<()> {
        if !self.is_vector() {
            return Ok(());
        }
        for stores in [Stores::Cached, Stores::NonTemporal] {
            for backwards in [false, true] {
                let pass = Pass { access, stores, backwards, value: 0x0123_4567_89ab_cdef };
                ensure!(
                    self.outcome(3..1000, pass)? == Self::Portable.outcome(3..1000, pass)?,
                    "the {} loop gives a wrong result on this CPU; use --kernel portable",
                    self.name()
                );
            }
        }
        Ok(())
    }

    /// What a pass over `part` of 1,024 known words returns, and what it leaves in all of them.
    fn outcome(self, part: std::ops::Range<usize>, pass: Pass) -> Result<(u64, Vec<u64>)> {
        let region = Region::private(8192, Pages::System)?;
        region.fill(Some(1), || Ok(()))?;
        let sum = self.run(&region[part], pass);
        Ok((sum, region.iter().map(|word| word.load(Relaxed)).collect()))
    }
}

impl Access {
    pub fn words(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::ReadWrite => "read and write",
            Self::Zero => "zero",
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn after(kernel: Kernel, access: Access, backwards: bool) -> (u64, [u64; 3]) {
        let words = [1, 2, 3].map(AtomicU64::new);
        let sum = kernel.run(&words, Pass { access, stores: Stores::Cached, backwards, value: 10 });
        (sum, words.map(AtomicU64::into_inner))
    }

    #[test]
    fn word_loops_give_known_answers() {
        assert_eq!(after(Kernel::Portable, Access::Read, false), (6, [1, 2, 3]));
        assert_eq!(after(Kernel::Portable, Access::Write, true).1, [10, 10, 10]);
        assert_eq!(after(Kernel::Portable, Access::ReadWrite, false).1, [11, 12, 13]);
        assert_eq!(after(Kernel::Portable, Access::Zero, false).1, [0, 0, 0]);
        assert_eq!(after(Kernel::Scalar, Access::ReadWrite, false), (16, [12, 14, 17]));
        assert_eq!(after(Kernel::Scalar, Access::ReadWrite, true), (16, [17, 16, 14]));
        assert_eq!(after(Kernel::Scalar, Access::Zero, false).1, [0, 0, 0]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]
        #[test]
        fn vector_loops_match_the_portable_one(
            ends in (0..=1024usize, 0..=1024usize),
            access in select(&[Access::Read, Access::Write, Access::ReadWrite, Access::Zero]),
            stores in select(Stores::value_variants()),
            backwards: bool,
            value: u64,
        ) {
            let part = ends.0.min(ends.1)..ends.0.max(ends.1);
            let pass = Pass { access, stores, backwards, value };
            let expected = Kernel::Portable.outcome(part.clone(), pass).unwrap();
            for kernel in Kernel::available().filter(|kernel| kernel.is_vector()) {
                prop_assert_eq!(&kernel.outcome(part.clone(), pass).unwrap(), &expected);
            }
        }
    }
}
