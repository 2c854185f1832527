//! The distribution of a lock's waits.

use rperf_common::histogram::{bounds, bucket_of};
use serde::{Deserialize, Serialize};

/// The buckets that hold a wait, shortest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Histogram(pub Vec<Bucket>);

/// Both bounds are part of the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    pub min_ns: u64,
    pub max_ns: u64,
    pub count: u64,
}

impl Histogram {
    /// `index` is one of `rperf_common::histogram`.
    pub fn add_to_bucket(&mut self, index: usize, count: u64) {
        let (min_ns, max_ns) = bounds(index);
        self.add(Bucket { min_ns, max_ns, count });
    }

    pub fn add_waits(&mut self, ns: u64, count: u64) {
        self.add_to_bucket(bucket_of(ns), count);
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|bucket| self.add(*bucket));
    }

    fn add(&mut self, bucket: Bucket) {
        match self.0.binary_search_by_key(&bucket.min_ns, |found| found.min_ns) {
            Ok(at) => self.0[at].count = self.0[at].count.saturating_add(bucket.count),
            Err(at) if bucket.count > 0 => self.0.insert(at, bucket),
            Err(_) => {}
        }
    }

    /// The middle of the bucket that holds the wait of that rank.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let waits: u128 = self.0.iter().map(|bucket| u128::from(bucket.count)).sum();
        let (rank, mut seen) = ((waits * u128::from(percent)).div_ceil(100), 0);
        let reaches = |bucket: &&Bucket| {
            seen += u128::from(bucket.count);
            seen >= rank
        };
        self.0.iter().find(reaches).map(|bucket| bucket.min_ns.midpoint(bucket.max_ns))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn a_duration_lies_in_its_bucket(bits in any::<u64>(), shift in 0..64u32) {
            let (lowest, highest) = bounds(bucket_of(bits >> shift));
            prop_assert!((lowest..=highest).contains(&(bits >> shift)));
        }

        #[test]
        fn percentiles_are_within_seven_percent(
            waits in prop::collection::vec((any::<u64>(), 21..64u32), 1..200),
            percent in 1..=100u8,
        ) {
            let mut waits: Vec<u64> = waits.into_iter().map(|(bits, shift)| bits >> shift).collect();
            let mut histogram = Histogram::default();
            waits.iter().for_each(|ns| histogram.add_waits(*ns, 1));
            waits.sort_unstable();
            let truth = waits[(waits.len() * usize::from(percent)).div_ceil(100) - 1];
            prop_assert!(histogram.percentile(percent).unwrap().abs_diff(truth) as f64 <= 0.07 * truth as f64);
        }
    }
}
