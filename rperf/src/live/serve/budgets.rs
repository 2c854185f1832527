//! Core time by kind for each cgroup, in a bounded number of series.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::reports::why::report::{Budget, Report};
use crate::text::{fit, printable};

const OTHER: &str = "(other)";
const LONGEST_NAME: usize = 160;
/// A cgroup that has been absent for this long gives up its place.
const KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default)]
struct Totals {
    budget_ns: Budget,
    absent: Duration,
}

#[derive(Clone, Debug)]
pub struct Budgets {
    most: usize,
    is_by_cgroup: bool,
    by_cgroup: BTreeMap<String, Totals>,
}

impl Budgets {
    pub fn new(most: usize, is_by_cgroup: bool) -> Self {
        Self { most, is_by_cgroup, by_cgroup: BTreeMap::new() }
    }

    /// A target that is not split by cgroup has the empty name, which Prometheus takes for none.
    pub fn add(&mut self, period: &Report) {
        let cgroups =
            period.ranking.iter().filter_map(|it| Some((it.cgroup.as_deref()?, &it.budget_ns)));
        let whole = (!self.is_by_cgroup).then_some(("", &period.budget_ns));
        let mut present = BTreeSet::new();
        // The ranking is worst first, so the worst get the free places.
        for (name, budget) in cgroups.chain(whole) {
            let name = fit(&printable(name), LONGEST_NAME).into_owned();
            let named = self.by_cgroup.len() - usize::from(self.by_cgroup.contains_key(OTHER));
            let has_place = named < self.most || self.by_cgroup.contains_key(&name);
            let name = if has_place { name } else { OTHER.into() };
            let totals = self.by_cgroup.entry(name.clone()).or_default();
            budget.iter().for_each(|(kind, ns)| *totals.budget_ns.entry(*kind).or_default() += ns);
            present.insert(name);
        }
        let length = Duration::from_nanos(period.header.duration_ns);
        self.by_cgroup.retain(|name, totals| {
            totals.absent =
                if present.contains(name) { Duration::ZERO } else { totals.absent + length };
            totals.absent < KEPT_FOR
        });
    }

    /// Each series' cgroup, kind and nanoseconds.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, u64)> {
        self.by_cgroup.iter().flat_map(|(name, totals)| {
            totals.budget_ns.iter().map(|(kind, ns)| (name.as_str(), kind.name(), *ns))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reports::why::report::{Kind, Ranked};

    fn period(cgroups: &[&str]) -> Report {
        let ranked = |name: &&str| Ranked {
            name: name.to_string(),
            pid: None,
            cgroup: Some(name.to_string()),
            cores: 1,
            budget_ns: [(Kind::Lock, 5)].into(),
            lost_ns: 5,
            kind: None,
            command: String::new(),
        };
        let mut report =
            Report { ranking: cgroups.iter().map(ranked).collect(), ..Report::default() };
        report.header.duration_ns = KEPT_FOR.as_nanos() as u64 / 2;
        report
    }

    #[test]
    fn cgroups_beyond_the_limit_are_summed_until_a_place_is_free() {
        let mut budgets = Budgets::new(2, true);
        budgets.add(&period(&["/a", "/b", "/c", "/d"]));
        budgets.add(&period(&["/c", "/a"]));
        let expected = [(OTHER, "lock", 15), ("/a", "lock", 10), ("/b", "lock", 5)];
        assert_eq!(Vec::from_iter(budgets.iter()), expected);
        (0..2).for_each(|_| budgets.add(&period(&["/c", "/a"])));
        let expected = [(OTHER, "lock", 20), ("/a", "lock", 20), ("/c", "lock", 5)];
        assert_eq!(Vec::from_iter(budgets.iter()), expected);
    }
}
