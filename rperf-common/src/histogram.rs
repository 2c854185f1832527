//! Buckets for durations: eight to each doubling, so that a bucket's middle is within 6.25% of
//! everything in it.

const STEP_BITS: u32 = 3;
const STEPS: u64 = 1 << STEP_BITS;

/// The last bucket starts at about 4.6 hours and has no end.
pub const BUCKETS: usize = 336;

#[inline(always)]
pub fn bucket_of(ns: u64) -> usize {
    if ns < STEPS {
        return ns as usize;
    }
    let shift = log2(ns) - u64::from(STEP_BITS);
    (shift * STEPS + (ns >> shift)).min(BUCKETS as u64 - 1) as usize
}

/// The shortest and the longest duration of a bucket.
pub fn bounds(bucket: usize) -> (u64, u64) {
    let lowest = |bucket: u64| match bucket / STEPS {
        0 => bucket,
        doublings => (STEPS + bucket % STEPS) << (doublings - 1),
    };
    let highest = if bucket + 1 < BUCKETS { lowest(bucket as u64 + 1) - 1 } else { u64::MAX };
    (lowest(bucket as u64), highest)
}

/// BPF cannot count leading zeros, and each branch would double the verifier's work. So this sets
/// all bits below the highest, and counts them.
#[inline(always)]
fn log2(number: u64) -> u64 {
    let ones = [1, 2, 4, 8, 16, 32].iter().fold(number, |ones, shift| ones | ones >> shift);
    u64::from((ones >> 1).count_ones())
}
