//! The running totals of a bounded number of locks.

use std::collections::BTreeMap;

use crate::live::Identity;
use crate::reports::lock::Report;
use crate::reports::lock::report::{Figures, Scope};
use crate::text::{fit, printable};

/// The histogram's bounds are 2^10, 2^12 .. 2^34 ns. These are edges of rperf's own buckets, so
/// no count is split.
pub const BOUNDS: usize = 13;
const FIRST_POWER: u32 = 10;
const LONGEST_NAME: usize = 160;
const HALF_LIFE_NS: f64 = 300e9;
/// Each replacement is new series for Prometheus to keep, so all the places turn over at most
/// once in this time.
const TURNOVER_NS: f64 = 600e9;

pub fn bound_ns(index: usize) -> u64 {
    1 << (FIRST_POWER + 2 * index as u32)
}

#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// The last bucket has no bound.
    pub buckets: [u64; BOUNDS + 1],
    pub wait_ns: u64,
    pub spin_ns: Option<u64>,
    /// Threads that were waiting at the end of the latest interval.
    pub open: u64,
    /// The wait so far, with older waits counting for less.
    weight: f64,
}

impl Totals {
    pub fn contended(&self) -> u64 {
        self.buckets.iter().sum()
    }

    fn add(&mut self, figures: &Figures) {
        for bucket in &figures.histogram.0 {
            let index = (0..BOUNDS).find(|index| bucket.max_ns < bound_ns(*index));
            self.buckets[index.unwrap_or(BOUNDS)] += bucket.count;
        }
        self.wait_ns = self.wait_ns.saturating_add(figures.wait_ns.total);
        if let Some(ns) = figures.spin_ns {
            self.spin_ns = Some(self.spin_ns.unwrap_or(0).saturating_add(ns));
        }
        self.open += figures.open.count;
        self.weight += figures.lost_time_ns() as f64;
    }
}

#[derive(Clone, Debug)]
pub struct Series {
    most: usize,
    named: BTreeMap<Identity, Totals>,
    /// The locks that have no place of their own.
    other: BTreeMap<Scope, Totals>,
    /// How many replacements are allowed now.
    allowance: f64,
    pub replacements: u64,
}

impl Series {
    pub fn new(most: usize) -> Self {
        let (named, other) = Default::default();
        Self { most, named, other, allowance: Self::burst(most), replacements: 0 }
    }

    fn burst(most: usize) -> f64 {
        (most as f64 / 10.0).max(1.0)
    }

    pub fn named(&self) -> usize {
        self.named.len()
    }

    /// The name, scope, type and totals of each.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Scope, &str, &Totals)> {
        let named = self.named.iter().map(|(id, totals)| (&*id.name, id.scope, &*id.kind, totals));
        named.chain(self.other.iter().map(|(scope, totals)| ("(other)", *scope, "other", totals)))
    }

    /// The interval's locks must come worst first.
    pub fn add(&mut self, interval: &Report) {
        let elapsed = interval.header.duration_ns as f64;
        let earned = self.most as f64 * elapsed / TURNOVER_NS;
        self.allowance = (self.allowance + earned).min(Self::burst(self.most));
        for scope in &interval.traced {
            self.other.entry(*scope).or_default();
        }
        for totals in self.named.values_mut().chain(self.other.values_mut()) {
            totals.weight *= 0.5f64.powf(elapsed / HALF_LIFE_NS);
            totals.open = 0;
        }
        let identified = interval.locks.iter().map(|lock| {
            let identity = Identity::of(lock);
            let name = fit(&printable(&identity.name), LONGEST_NAME).into_owned();
            (Identity { name, ..identity }, &lock.figures)
        });
        // Those with a place go first, to be judged with this interval's waits.
        let (placed, new): (Vec<_>, Vec<_>) =
            identified.partition(|(id, _)| self.named.contains_key(id));
        for (identity, figures) in placed.into_iter().chain(new) {
            match self.named.contains_key(&identity) || self.make_room(figures.lost_time_ns()) {
                true => self.named.entry(identity).or_default().add(figures),
                false => self.other.entry(identity.scope).or_default().add(figures),
            }
        }
    }

    /// A lock that is replaced takes its totals with it: adding them to the other locks' would
    /// look like a burst of waiting.
    fn make_room(&mut self, wait_ns: u64) -> bool {
        if self.named.len() < self.most {
            return true;
        }
        if self.allowance < 1.0 {
            return false;
        }
        let least = self.named.iter().min_by(|a, b| a.1.weight.total_cmp(&b.1.weight));
        let Some((least, _)) = least.filter(|(_, totals)| 2.0 * totals.weight < wait_ns as f64)
        else {
            return false;
        };
        self.named.remove(&least.clone());
        self.allowance -= 1.0;
        self.replacements += 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::example;

    fn counts(series: &Series) -> Vec<(&str, u64)> {
        series.iter().map(|(name, _, _, totals)| (name, totals.contended())).collect()
    }

    #[test]
    fn waits_land_in_the_bucket_that_holds_them() {
        let mut series = Series::new(1);
        series.add(&example(&[("a", &[5, 1_023, 1_025, 4_095, 4_097, 1 << 40])]));
        let buckets = series.iter().next().unwrap().3.buckets;
        assert_eq!((&buckets[..4], buckets[BOUNDS]), (&[2, 2, 1, 0][..], 1));
    }

    #[test]
    fn a_worse_lock_takes_the_place_of_the_least() {
        let mut series = Series::new(2);
        series.add(&example(&[("a[1]", &[900]), ("b", &[50]), ("c", &[40, 1])]));
        assert_eq!(counts(&series), [("a[]", 1), ("b", 1), ("(other)", 2)]);
        series.add(&example(&[("d", &[5_000]), ("e", &[4_000]), ("a[2]", &[1])]));
        assert_eq!(counts(&series), [("a[]", 2), ("d", 1), ("(other)", 3)]);
    }

    #[test]
    fn ever_new_names_bring_a_bounded_number_of_series() {
        let mut series = Series::new(20);
        for second in 1..=600u64 {
            series.add(&example(&[(&format!("lock{second}"), &[second.pow(4)])]));
        }
        assert_eq!(series.iter().count(), 21);
        assert!((15..=22).contains(&series.replacements), "{}", series.replacements);
    }
}
