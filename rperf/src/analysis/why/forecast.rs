//! What a report's limits predict for another number of cores, with a thread for each.

use crate::reports::why::report::{Forecast, ForecastCause, Gain, Kind, Limit, Report};

/// Phases follow one another, so they add up. Locks and stages work side by side, so only the
/// fullest counts.
fn is_phase(limit: &Limit) -> bool {
    matches!(limit.kind, Kind::Serial | Kind::Imbalance | Kind::Gc)
}

/// How many of `cores` are kept at work, going by one figure of each limit.
fn at_work(limits: &[Limit], cores: f64, figure: fn(&Gain) -> f64) -> f64 {
    let share = |limit: &Limit| 1.0 / figure(&limit.max_cores);
    let serial = limits.iter().filter(|it| is_phase(it)).map(share).sum::<f64>().min(1.0);
    let fullest = limits.iter().filter(|it| !is_phase(it)).map(share).fold(0.0, f64::max);
    1.0 / (serial + (1.0 - serial) / cores).max(fullest)
}

/// `None` for a run that could not have shown any limit.
pub fn forecast(report: &Report, cores: u32) -> Option<Forecast> {
    let horizon = report.limit_horizon?;
    let (limits, then, now) = (&report.limits, f64::from(cores), f64::from(report.cores));
    let figures: [fn(&Gain) -> f64; 3] = [|it| it.low, |it| it.likely, |it| it.high];
    let [low, likely, high] =
        figures.map(|figure| at_work(limits, then, figure) / at_work(limits, now, figure));
    // Beyond the horizon, a limit may have been missed.
    let low = low.min(high).min(horizon.max(now) / at_work(limits, now, |it| it.likely));
    // Each limit is charged with what it takes beyond those that are less full.
    let cause = |(index, limit): (usize, &Limit)| {
        let [without, with] =
            [index + 1, index].map(|from| at_work(&limits[from..], then, |it| it.likely));
        ForecastCause { kind: limit.kind, name: limit.name.clone(), cores: without - with }
    };
    Some(Forecast {
        cores,
        speedup: Gain { low: low.min(likely), likely, high: high.max(likely) },
        at_work: at_work(limits, then, |it| it.likely),
        causes: limits.iter().enumerate().map(cause).filter(|it| it.cores >= 0.01 * then).collect(),
    })
}
