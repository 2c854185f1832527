//! The cycles that loads took, in a form that merges without moving the mean or the median.

use serde::{Deserialize, Serialize};

/// Past this many distinct values, a distribution drops their low bits.
const MOST_VALUES: usize = 2048;

/// A sample counts under remote HITM, else local HITM, else load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cycles {
    pub rmt_hitm: Latency,
    pub lcl_hitm: Latency,
    pub load: Latency,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub count: u64,
    pub mean: Option<f64>,
    pub median: Option<f64>,
    /// The sample standard deviation, which takes two samples.
    pub stddev: Option<f64>,
    sum: f64,
    sum_of_squares: f64,
    /// Cycles to count, rising. Only a report's finest grain keeps it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    distribution: Vec<(u32, u64)>,
}

impl Cycles {
    pub fn classes(&self) -> [&Latency; 3] {
        [&self.rmt_hitm, &self.lcl_hitm, &self.load]
    }

    pub fn classes_mut(&mut self) -> [&mut Latency; 3] {
        [&mut self.rmt_hitm, &mut self.lcl_hitm, &mut self.load]
    }

    pub fn sum<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let [rmt_hitm, lcl_hitm, load] =
            [0, 1, 2].map(|class| Latency::sum(parts.clone().map(|part| part.classes()[class])));
        Self { rmt_hitm, lcl_hitm, load }
    }

    /// Keeps the figures, and drops what only merging needs.
    pub fn summarise(&mut self) {
        self.classes_mut().into_iter().for_each(|class| class.distribution = Vec::new());
    }
}

impl Latency {
    pub fn extend(&mut self, weights: impl IntoIterator<Item = u32>) {
        let before = self.count;
        for weight in weights {
            self.count += 1;
            self.sum += f64::from(weight);
            self.sum_of_squares += f64::from(weight).powi(2);
            match self.distribution.last_mut() {
                Some((last, count)) if *last == weight => *count += 1,
                _ => self.distribution.push((weight, 1)),
            }
        }
        if self.count != before {
            self.settle();
        }
    }

    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.count = all.count.saturating_add(part.count);
            all.sum += part.sum;
            all.sum_of_squares += part.sum_of_squares;
            all.distribution.extend(&part.distribution);
        }
        all.settle();
        all
    }

    fn settle(&mut self) {
        // The stable sort merges the runs that are in order already.
        self.distribution.sort_by_key(|(cycles, _)| *cycles);
        self.join_equals();
        for significant_bits in [10, 8, 6] {
            if self.distribution.len() > MOST_VALUES {
                self.round_to(significant_bits);
            }
        }
        let count = self.count as f64;
        self.mean = (self.count > 0).then(|| self.sum / count);
        self.stddev = (self.count > 1).then(|| {
            ((self.sum_of_squares - self.sum * self.sum / count).max(0.0) / (count - 1.0)).sqrt()
        });
        let middle = [self.count.saturating_sub(1) / 2, self.count / 2].map(|rank| self.nth(rank));
        self.median = middle[0].zip(middle[1]).map(|(low, high)| low.midpoint(high));
    }

    fn round_to(&mut self, significant_bits: u32) {
        for (cycles, _) in &mut self.distribution {
            let dropped = (u32::BITS - cycles.leading_zeros()).saturating_sub(significant_bits);
            *cycles = (*cycles >> dropped << dropped) | (1 << dropped >> 1);
        }
        self.join_equals();
    }

    fn join_equals(&mut self) {
        self.distribution.dedup_by(|next, kept| {
            let same = next.0 == kept.0;
            if same {
                kept.1 = kept.1.saturating_add(next.1);
            }
            same
        });
    }

    fn nth(&self, rank: u64) -> Option<f64> {
        let mut passed = 0u64;
        let found = self.distribution.iter().find(|(_, count)| {
            passed = passed.saturating_add(*count);
            passed > rank
        });
        found.map(|(cycles, _)| f64::from(*cycles))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of(weights: impl IntoIterator<Item = u32>) -> Latency {
        let mut latency = Latency::default();
        latency.extend(weights);
        latency
    }

    #[test]
    fn figures_match_a_worked_example() {
        let latency = of([2, 4, 4, 4, 5, 5, 7, 9]);
        assert_eq!((latency.count, latency.mean, latency.median), (8, Some(5.0), Some(4.5)));
        assert_eq!(latency.stddev, Some((32.0f64 / 7.0).sqrt()));
        assert_eq!((of([7]).median, of([7]).stddev, of([]).mean), (Some(7.0), None, None));
    }

    #[test]
    fn many_values_stay_compact_and_close() {
        let latency = of(1..=1_000_001);
        assert!(latency.distribution.len() <= MOST_VALUES);
        assert_eq!(latency.mean, Some(500_001.0));
        assert!((latency.median.unwrap() / 500_001.0 - 1.0).abs() < 0.005);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(64))]

        #[test]
        fn merging_equals_measuring_together(
            first in prop::collection::vec(0..5000u32, 0..50),
            second in prop::collection::vec(0..5000u32, 0..50),
        ) {
            let (one, two) = (of(first.clone()), of(second.clone()));
            prop_assert_eq!(Latency::sum([&one, &two]), of([first, second].concat()));
            let doubled = Latency::sum([&one, &one]);
            prop_assert_eq!((doubled.mean, doubled.median), (one.mean, one.median));
        }
    }
}
