//! Splits the gap between a speedup and the ideal among the causes that `why` found.
//!
//! The gap is the core time that the same work takes beyond the baseline's. Its size comes from
//! the runs that were not traced, and only its proportions from those that were.

use std::collections::BTreeSet;

use super::report::{GapPart, Point};
use crate::reports::why::report::{Kind, Report as Why};

/// Largest first. Empty if either point was not traced, or there is no gap.
pub fn split(baseline: &Point, point: &Point) -> Vec<GapPart> {
    let ideal = f64::from(point.cpus) / f64::from(baseline.cpus);
    let gap = ideal - point.speedup;
    let (Some(before), Some(after)) = (&baseline.why, &point.why) else { return Vec::new() };
    // In units of the baseline's core time.
    let growth = |kind| share(after, kind) * ideal / point.speedup - share(before, kind);
    let kinds: BTreeSet<_> = after.budget_ns.keys().copied().collect();
    let grown: Vec<_> =
        kinds.into_iter().map(|kind| (kind, growth(kind))).filter(|(_, it)| *it > 0.0).collect();
    let total: f64 = grown.iter().map(|(_, growth)| growth).sum();
    let part = |(kind, growth): (Kind, f64)| GapPart {
        kind,
        name: after.causes.iter().find(|cause| cause.kind == kind).map(|cause| cause.name.clone()),
        speedup: gap * growth / total,
    };
    let mut parts: Vec<_> = grown.into_iter().filter(|_| gap > 0.0).map(part).collect();
    parts.sort_by(|a, b| b.speedup.total_cmp(&a.speedup));
    parts
}

fn share(why: &Why, kind: Kind) -> f64 {
    let total: f64 = why.budget_ns.values().map(|ns| *ns as f64).sum();
    why.budget_ns.get(&kind).map_or(0.0, |ns| *ns as f64 / total)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reports::scale::curve;

    fn parts(times: [u64; 2], budgets: [&[(Kind, u64)]; 2]) -> Vec<(Kind, f64)> {
        let mut points = curve::example(&[(1, &times[..1]), (4, &times[1..])]);
        for (point, budget) in points.iter_mut().zip(budgets) {
            point.why = Some(Why { budget_ns: budget.iter().copied().collect(), ..Why::default() });
        }
        let parts = split(&points[0], &points[1]).into_iter();
        parts.map(|part| (part.kind, (part.speedup * 1e6).round() / 1e6)).collect()
    }

    #[test]
    fn only_what_grew_shares_the_gap() {
        let alone = [(Kind::Work, 80), (Kind::Io, 20)];
        // The traced run took twice as long, which must not matter.
        let together = [(Kind::Work, 210), (Kind::Io, 40), (Kind::Lock, 150)];
        assert_eq!(
            parts([100, 50], [&alone, &together])[..2],
            [(Kind::Lock, 1.5), (Kind::Work, 0.5)]
        );
        assert_eq!(parts([100, 24], [&alone, &together]), []);
    }
}
