//! Each port's request times and the delay by kind, in a bounded number of series.

use std::collections::BTreeMap;

use crate::reports::latency::Report;
use crate::text::{fit, printable};

const OTHER: &str = "(other)";
const MOST_PORTS: usize = 32;
const LONGEST_NAME: usize = 160;
/// The histogram's bounds are 2^14, 2^15 .. 2^34 ns. These are edges of rperf's own buckets, so no
/// count is split.
const POWERS: std::ops::RangeInclusive<u32> = 14..=34;

#[derive(Clone, Debug, Default)]
pub struct Port {
    /// By the power of two that their nanoseconds are below.
    counts: BTreeMap<u32, u64>,
    pub total_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Requests {
    pub ports: BTreeMap<String, Port>,
    pub delay_ns: BTreeMap<&'static str, u64>,
}

impl Requests {
    pub fn add(&mut self, period: &Report) {
        for (address, requests) in
            period.ports.iter().filter_map(|it| Some((&it.address, it.requests.as_ref()?)))
        {
            let name = fit(&printable(address), LONGEST_NAME).into_owned();
            let has_place = self.ports.len() < MOST_PORTS || self.ports.contains_key(&name);
            let port = self.ports.entry(if has_place { name } else { OTHER.into() }).or_default();
            port.total_ns = port.total_ns.saturating_add(requests.totals.total_ns);
            for bucket in &requests.totals.histogram.0 {
                let power =
                    (bucket.max_ns.max(1).ilog2() + 1).clamp(*POWERS.start(), POWERS.end() + 1);
                *port.counts.entry(power).or_default() += bucket.count;
            }
        }
        for cause in &period.causes {
            let total = self.delay_ns.entry(cause.kind.name()).or_default();
            *total = total.saturating_add(cause.delay_ns);
        }
    }
}

impl Port {
    /// Each bucket's bound in seconds, and its own count.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let count = |power| self.counts.get(&power).copied().unwrap_or(0);
        let bounded = POWERS.map(|power| ((1u64 << power) as f64 / 1e9, count(power)));
        bounded.chain([(f64::INFINITY, count(POWERS.end() + 1))]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::latency::RequestSummary;
    use crate::reports::latency::report;
    use crate::trace::requests::Totals;

    #[test]
    fn no_request_is_lost_beyond_the_bounds_or_the_ports() {
        let mut totals = Totals::default();
        [1, 16_383, 16_385, 1 << 40].into_iter().for_each(|ns| totals.histogram.add_waits(ns, 1));
        let port = |number: usize| report::Port {
            address: format!(":{number}"),
            requests: RequestSummary::of(totals.clone(), 1),
        };
        let mut requests = Requests::default();
        requests
            .add(&Report { ports: (0..MOST_PORTS + 3).map(port).collect(), ..Report::default() });
        let counts = Vec::from_iter(requests.ports[OTHER].buckets().iter().map(|it| it.1));
        assert_eq!((&counts[..3], counts.last()), (&[6, 3, 0][..], Some(&3)));
        assert_eq!(requests.ports.len(), MOST_PORTS + 1);
    }
}
