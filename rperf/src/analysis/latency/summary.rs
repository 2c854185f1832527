//! The count and the percentiles of the requests.

use serde::{Deserialize, Serialize};

use crate::trace::Trace;
use crate::trace::requests::Totals;

/// A request is slow if it takes this many times the median, and this much longer than it. Below
/// that is the scatter of any scheduler's time slices.
pub const SLOW_FACTOR: u64 = 4;
const SLOW_MARGIN_NS: u64 = 10_000_000;

/// The `requests` of a report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestSummary {
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    /// On average, of the requests that ended.
    pub in_flight: f64,
    /// Whether one request in a hundred is slow.
    pub has_tail: bool,
    #[serde(flatten)]
    pub totals: Totals,
}

impl RequestSummary {
    /// `None` if no request ended.
    pub fn of(totals: Totals, duration_ns: u64) -> Option<Self> {
        let (p50_ns, p99_ns) = (totals.percentile(50)?, totals.percentile(99)?);
        Some(Self {
            p50_ns,
            p90_ns: totals.percentile(90)?,
            p99_ns,
            in_flight: totals.total_ns as f64 / duration_ns.max(1) as f64,
            has_tail: p99_ns >= slow_from(p50_ns),
            totals,
        })
    }

    /// Of two recordings, which lasted `duration_ns` together.
    pub fn merged(ours: Option<Self>, theirs: Option<Self>, duration_ns: u64) -> Option<Self> {
        let mut totals = Totals::default();
        ours.iter().chain(&theirs).for_each(|summary| totals.merge(&summary.totals));
        Self::of(totals, duration_ns)
    }
}

/// How long a slow request is at least, where the median is `p50_ns`.
pub fn slow_from(p50_ns: u64) -> u64 {
    p50_ns.saturating_mul(SLOW_FACTOR).max(p50_ns.saturating_add(SLOW_MARGIN_NS))
}

/// Of all listeners together.
pub fn summary(trace: &Trace) -> Option<RequestSummary> {
    let mut totals = Totals::default();
    trace.requests.listeners.iter().for_each(|listener| totals.merge(&listener.totals));
    let window = &trace.schedule.window;
    RequestSummary::of(totals, window.end.saturating_sub(window.start))
}
