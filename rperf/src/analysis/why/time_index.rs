//! Finds a time's place among others that are spread about evenly, in constant time.

pub struct TimeIndex {
    times: Vec<u64>,
    /// A bucket is two to this power long, and the first begins with the first time.
    shift: u32,
    /// By bucket, and for one more: how many times lie before it.
    before: Vec<usize>,
}

impl TimeIndex {
    /// `times` are in order.
    pub fn new(times: Vec<u64>) -> Self {
        let first = times.first().copied().unwrap_or(0);
        let length = times.last().map_or(0, |last| last - first);
        let shift = (length / times.len().max(1) as u64).max(1).ilog2();
        let before = |bucket| times.partition_point(|time| (time - first) >> shift < bucket);
        Self { before: (0..=(length >> shift) + 1).map(before).collect(), shift, times }
    }

    /// How many are at or before `time`.
    pub fn count_until(&self, time: u64) -> usize {
        let Some(since) = self.times.first().and_then(|first| time.checked_sub(*first)) else {
            return 0;
        };
        match self.before.get((since >> self.shift) as usize..) {
            Some(&[from, to, ..]) => from + self.times[from..to].partition_point(|it| *it <= time),
            _ => self.times.len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn it_agrees_with_counting(mut times in prop::collection::vec(0..200u64, 0..40)) {
            times.sort_unstable();
            let index = TimeIndex::new(times.clone());
            for time in (0..210).chain([u64::MAX]) {
                let count = times.iter().filter(|it| **it <= time).count();
                prop_assert_eq!(index.count_until(time), count);
            }
        }
    }
}
