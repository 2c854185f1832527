//! What is exported, in the OpenMetrics text format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram, Info};
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};

use super::budgets::Budgets;
use super::requests::Requests;
use super::series::{BOUNDS, Series, Totals, bound_ns};
use crate::live::watch::Interval;
use crate::sources::counters;
use crate::text::printable;

const MOST_CGROUPS: usize = 64;

#[derive(Clone, Debug)]
pub struct Metrics {
    target: String,
    series: Series,
    budgets: Budgets,
    requests: Requests,
    lost: BTreeMap<String, u64>,
    unclassified_ns: u64,
    target_cpu_ns: Option<u64>,
    deadlocks: usize,
    warnings: usize,
    /// What turning the kernel's maps into named locks has taken.
    pub collecting: Duration,
    /// Zero unless the kernel keeps BPF statistics.
    pub probes_ns: u64,
}

impl Metrics {
    pub fn new(target: &str, most_locks: usize, is_by_cgroup: bool) -> Self {
        Self {
            target: printable(target).into(),
            series: Series::new(most_locks),
            budgets: Budgets::new(MOST_CGROUPS, is_by_cgroup),
            requests: Requests::default(),
            lost: BTreeMap::new(),
            unclassified_ns: 0,
            target_cpu_ns: None,
            deadlocks: 0,
            warnings: 0,
            collecting: Duration::ZERO,
            probes_ns: 0,
        }
    }

    pub fn add(&mut self, interval: &Interval) {
        let (header, Interval { locks, budget, latency }) = (interval.header(), interval);
        self.series.add(locks);
        latency.iter().for_each(|latency| self.requests.add(latency));
        budget.iter().for_each(|budget| self.budgets.add(budget));
        for (cause, count) in &header.lost {
            *self.lost.entry(cause.clone()).or_default() += count;
        }
        self.unclassified_ns +=
            locks.unclassified.iter().map(|lock| lock.figures.wait_ns.total).sum::<u64>();
        if let Some(ns) = counters::cpu_time_ns(&locks.counters) {
            *self.target_cpu_ns.get_or_insert(0) += ns;
        }
        self.deadlocks = locks.deadlocks.iter().filter(|deadlock| deadlock.confirmed).count();
        self.warnings = header.warnings.len();
    }

    pub fn page(&self) -> Arc<str> {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self.clone()));
        let mut page = String::new();
        text::encode(&mut page, &registry).expect("a string takes any text");
        page.into()
    }

    fn encode_requests(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "From a request's arrival to its reply.";
        let mut family =
            encoder.encode_descriptor("rperf_request_duration_seconds", help, None, Histogram)?;
        for (address, port) in &self.requests.ports {
            let (labels, buckets) = ([("port", address.as_str())], port.buckets());
            let count = buckets.iter().map(|(_, count)| count).sum();
            family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                seconds(port.total_ns),
                count,
                &buckets,
                None,
            )?;
        }
        let delays =
            self.requests.delay_ns.iter().map(|(kind, ns)| (vec![("kind", *kind)], seconds(*ns)));
        let help = "What slow requests spent beyond usual ones, by kind of cause.";
        encode_family(encoder, "rperf_request_delay_seconds", help, Counter, delays)
    }

    fn encode_locks(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let locks = || {
            self.series.iter().map(|(name, scope, kind, totals)| {
                ([("name", name), ("scope", scope.as_str()), ("type", kind)], totals)
            })
        };
        let help = "Waits for a lock that have ended.";
        let mut family =
            encoder.encode_descriptor("rperf_lock_wait_seconds", help, None, Histogram)?;
        for (labels, totals) in locks() {
            let bounds = (0..BOUNDS).map(|index| seconds(bound_ns(index))).chain([f64::INFINITY]);
            let buckets: Vec<_> = bounds.zip(totals.buckets).collect();
            let (sum, count) = (seconds(totals.wait_ns), totals.contended());
            family
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        type Figure = fn(&Totals) -> Option<f64>;
        let figures: [(_, _, _, Figure); 3] = [
            ("rperf_lock_contended", "Times that a thread had to wait.", Counter, |totals| {
                Some(totals.contended() as f64)
            }),
            (
                "rperf_lock_spin_seconds",
                "The part of the wait that burnt a CPU.",
                Counter,
                |totals| totals.spin_ns.map(seconds),
            ),
            ("rperf_lock_waiting_threads", "Threads whose wait has not ended.", Gauge, |totals| {
                Some(totals.open as f64)
            }),
        ];
        for (name, help, kind, figure) in figures {
            let values =
                locks().filter_map(|(labels, totals)| Some((labels.to_vec(), figure(totals)?)));
            encode_family(encoder, name, help, kind, values)?;
        }
        Ok(())
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let about = [("version", env!("CARGO_PKG_VERSION")), ("target", &self.target)];
        encoder.encode_descriptor("rperf", "What is watched.", None, Info)?.encode_info(&about)?;
        self.encode_locks(&mut encoder)?;
        self.encode_requests(&mut encoder)?;
        let budgets = self
            .budgets
            .iter()
            .map(|(cgroup, kind, ns)| (vec![("cgroup", cgroup), ("kind", kind)], seconds(ns)));
        encode_family(
            &mut encoder,
            "rperf_core_seconds",
            "Core time, by what it went to.",
            Counter,
            budgets,
        )?;
        let causes =
            self.lost.iter().map(|(cause, count)| (vec![("cause", cause.as_str())], *count as f64));
        encode_family(
            &mut encoder,
            "rperf_lost_by_cause",
            "What rperf missed, by cause.",
            Counter,
            causes,
        )?;

        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let memory = procfs::process::Process::myself().and_then(|process| process.statm());
        let resident = memory.ok().map(|memory| (memory.resident * procfs::page_size()) as f64);
        let count = |count: u64| Some(count as f64);
        let plain = [
            ("rperf_lost", "What rperf missed.", Counter, count(self.lost.values().sum())),
            (
                "rperf_unclassified_wait_seconds",
                "Futex waits that may be locks or idle threads.",
                Counter,
                Some(seconds(self.unclassified_ns)),
            ),
            (
                "rperf_deadlocks",
                "Confirmed cycles of waiting threads.",
                Gauge,
                count(self.deadlocks as u64),
            ),
            (
                "rperf_target_cpu_seconds",
                "CPU time that the target used.",
                Counter,
                self.target_cpu_ns.map(seconds),
            ),
            (
                "rperf_warnings",
                "Warnings that apply now, which the log has.",
                Gauge,
                count(self.warnings as u64),
            ),
            (
                "rperf_named_locks",
                "Locks that have series of their own.",
                Gauge,
                count(self.series.named() as u64),
            ),
            (
                "rperf_replaced_locks",
                "Locks that lost their series to a worse one.",
                Counter,
                count(self.series.replacements),
            ),
            (
                "rperf_collect_seconds",
                "Time spent reading and naming locks.",
                Counter,
                Some(self.collecting.as_secs_f64()),
            ),
            (
                "rperf_probe_seconds",
                "CPU time of the probes in the kernel.",
                Counter,
                Some(seconds(self.probes_ns)).filter(|time| *time > 0.0),
            ),
            (
                "process_cpu_seconds",
                "CPU time of rperf itself.",
                Counter,
                Some(cpu.tv_sec as f64 + seconds(cpu.tv_nsec as u64)),
            ),
            ("process_resident_memory_bytes", "Memory of rperf itself.", Gauge, resident),
        ];
        for (name, help, kind, value) in plain {
            let Some(value) = value else { continue };
            encode_value(&mut encoder.encode_descriptor(name, help, None, kind)?, kind, value)?;
        }
        Ok(())
    }
}

fn encode_family<'a>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    kind: MetricType,
    mut values: impl Iterator<Item = (Vec<(&'a str, &'a str)>, f64)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    values.try_for_each(|(labels, value)| {
        encode_value(&mut family.encode_family(&labels)?, kind, value)
    })
}

fn encode_value(encoder: &mut MetricEncoder, kind: MetricType, value: f64) -> fmt::Result {
    match kind {
        Counter => encoder.encode_counter::<NoLabelSet, _, f64>(&value, None),
        _ => encoder.encode_gauge(&value),
    }
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::example;

    #[test]
    fn intervals_add_up_and_names_stay_labels() {
        let mut metrics = Metrics::new("shop", 10, false);
        let mut interval = example(&[("a\"} 1\n\\\x1b", &[500, 2_000_000_000])]);
        interval.header.lose("stacks", 3);
        let interval = interval.into();
        metrics.add(&interval);
        metrics.add(&interval);
        let page = metrics.page();
        let labels = r#"name="a\"} 1\\n\\\\u{1b}",scope="kernel",type="mutex""#;
        for line in [
            format!("rperf_lock_wait_seconds_sum{{{labels}}} 4.000001"),
            format!("rperf_lock_wait_seconds_bucket{{le=\"1.073741824\",{labels}}} 2"),
            format!("rperf_lock_wait_seconds_bucket{{le=\"+Inf\",{labels}}} 4"),
            "rperf_lost_by_cause_total{cause=\"stacks\"} 6.0".into(),
            "# EOF".into(),
        ] {
            assert!(page.lines().any(|found| found == line), "no {line} in {page}");
        }
        assert!(!page.contains("rperf_probe_seconds") && !page.contains("spin_seconds_total"));
    }
}
