//! Why some requests are slow: what their critical paths have more of than those of usual ones.

mod activity;
mod causes;
pub mod conclusion;
mod jobs;
mod path;
#[cfg(test)]
mod recorded;
mod summary;
mod tail;

use std::cmp::Reverse;

use self::path::Paths;
pub use self::summary::{RequestSummary, summary};
use crate::reports::latency::report::{Column, MOST_STALLS, Port, Report, SCHEMA, Usual};
use crate::schema::Header;
use crate::symbols::gaps;
use crate::trace::Trace;

const SHORTEST_COLUMN_NS: u64 = 50_000_000;
const COLUMNS: u64 = 100;

/// `slower_than` replaces the thresholds that follow from the medians.
pub fn report(trace: &Trace, slower_than: Option<u64>) -> Report {
    let duration_ns = trace.duration_ns();
    let port = |it: &crate::trace::requests::Listener| Port {
        address: it.address.clone(),
        requests: RequestSummary::of(it.totals.clone(), duration_ns),
    };
    let mut report = Report {
        header: Header { schema: SCHEMA.into(), duration_ns, ..trace.header.clone() },
        wall_clock_ns: trace.wall_clock_ns,
        sees_requests: trace.requests.is_observed,
        slower_than_ns: slower_than,
        requests: summary(trace),
        ports: trace.requests.listeners.iter().map(port).collect(),
        timeline: timeline(trace),
        ..Report::default()
    };
    let paths = Paths::new(trace);
    let mut jobs = jobs::requests(trace, slower_than);
    if report.requests.is_none() || report.ports.iter().any(Port::is_unsure) {
        jobs.extend(jobs::of_threads(&paths, slower_than));
    }
    let (mut slow, mut usual) = (tail::slow_paths(&paths, &jobs), tail::usual_paths(&paths, &jobs));
    let ended =
        |path: &tail::Path| if path.job.exchange.is_open { 0 } else { path.job.weight as u64 };
    let parked = slow.extract_if(.., |path| path.is_parked());
    report.long_polls = parked.filter(|path| path.job.is_request).map(|path| ended(&path)).sum();
    report.slow = slow.iter().filter(|path| path.job.is_request).map(ended).sum();
    tail::name_code(trace, &mut slow);
    tail::name_code(trace, &mut usual);

    let usual = causes::usual_times(&usual);
    let mut episodes = tail::episodes(&mut slow);
    episodes.iter_mut().for_each(|episode| tail::charge_backlog(episode));
    report.causes = causes::causes(trace, &episodes, &usual);
    episodes
        .sort_by_cached_key(|it| Reverse(it.iter().map(|it| it.job.exchange.duration_ns()).max()));
    let stalls = episodes.iter().take(MOST_STALLS).filter_map(|it| causes::stall(trace, it));
    report.stalls = stalls.collect();
    let count = report.requests.as_ref().map_or(0, |it| it.totals.count);
    let usual = usual.into_iter().filter(|_| count > 0).map(|((kind, name), ns)| Usual {
        kind,
        name: name.into(),
        total_ns: (ns * count as f64) as u64,
    });
    report.usual = usual.collect();
    conclusion::conclude(&mut report);
    let shown = report.causes.iter().filter(|cause| !cause.minor).flat_map(|it| &it.culprits);
    let gap = gaps::warning_for(&trace.symbol_gaps, shown.map(|it| &it.site));
    report.header.warnings.retain(|warning| !gaps::is_gap_warning(warning));
    report.header.warnings.extend(gap);
    report
}

/// The requests by when they ended, and by how long they took.
fn timeline(trace: &Trace) -> Vec<Column> {
    let (window, requests) = (&trace.schedule.window, &trace.requests);
    let length = window.end.saturating_sub(window.start);
    let count = (length / SHORTEST_COLUMN_NS).clamp(1, COLUMNS);
    let duration_ns = length.div_ceil(count).max(1);
    let mut weights = vec![[0.0; u64::BITS as usize]; count as usize];
    for request in requests.served.iter().filter(|it| !it.is_open) {
        let column = (request.end.saturating_sub(window.start) / duration_ns).min(count - 1);
        let power = request.duration_ns().max(1).ilog2();
        weights[column as usize][power as usize] += requests.thinning.weight(request);
    }
    let column = |weights: &[f64; 64]| {
        let counts = (0..).zip(weights).filter(|it| *it.1 > 0.0);
        let counts = counts.map(|(power, weight)| (1 << power, weight.round() as u64)).collect();
        Column { duration_ns, counts }
    };
    weights.iter().map(column).collect()
}
