//! A forecast from the limits that the traced run on the most CPUs found.

use super::report::{Ceiling, Range, Report};
use crate::analysis::why::forecast::forecast;
use crate::reports::why::report::{Gain, label};

/// Without the law's forecast to stand beside, it looks this many times as far as was measured.
const REACH: u32 = 4;

/// `None` if that run was not traced, or could show no limit.
pub fn of(report: &Report) -> Option<Ceiling> {
    let last = report.points.last()?;
    let why = last.why.as_ref()?;
    let cpus = report.forecast.as_ref().map_or(REACH * last.cpus, |law| law.cpus);
    let scaled = |gain: Gain, by: f64| Range {
        low: by * gain.low,
        likely: by * gain.likely,
        high: by * gain.high,
    };
    let first = why.limits.first().filter(|it| Some(it.max_cores.likely) <= why.limit_horizon);
    Some(Ceiling {
        cpus,
        speedup: scaled(forecast(why, cpus)?.speedup, last.speedup),
        limit: first.map(|limit| label(limit.kind, &limit.name)),
        max_cores: first.map(|limit| scaled(limit.max_cores, 1.0)),
    })
}

#[cfg(test)]
mod tests {
    use super::super::{curve, forecast, words};
    use super::*;
    use crate::reports::why::report::{Kind, Limit, Report as Why};

    /// A program that scales perfectly on these counts, and has a lock that is full on five cores.
    fn sentences(counts: &[u32]) -> String {
        let times: Vec<_> = counts.iter().map(|cpus| [1200 / u64::from(*cpus)]).collect();
        let mut points = curve::example(&Vec::from_iter(
            counts.iter().copied().zip(times.iter().map(|it| &it[..])),
        ));
        let max_cores = Gain { low: 4.5, likely: 5.0, high: 5.5 };
        let limits =
            vec![Limit { kind: Kind::Lock, name: "guard".into(), culprits: Vec::new(), max_cores }];
        let last = points.last_mut().unwrap();
        last.why =
            Some(Why { cores: last.cpus, limits, limit_horizon: Some(64.0), ..Why::default() });
        let mut report = Report { forecast: forecast::of(&points), points, ..Report::default() };
        report.ceiling = of(&report);
        words::forecast(&report)
    }

    #[test]
    fn two_counts_are_enough_and_four_are_held_against_the_law() {
        let few = sentences(&[1, 2]);
        assert!(few.contains("~5.0 (4.5 to 5.5) on 8 CPUs") && few.contains("lock guard"), "{few}");
        assert!(!few.contains("disagree") && !few.contains("No forecast"), "{few}");
        let both = sentences(&[1, 2, 3, 4]);
        assert!(both.contains("Scalability Law") && both.contains("did not reach"), "{both}");
    }
}
