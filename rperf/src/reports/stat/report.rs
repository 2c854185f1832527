//! The report of `rperf stat`, and the means over its runs.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::output::statistics::mean_and_error;
use crate::schema::Header;
use crate::schema::counter::Counter;
use crate::sources::counters::metrics::derive;

pub const SCHEMA: &str = "rperf.stat/1";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Its `duration_ns` is that of all the runs together.
    #[serde(flatten)]
    pub header: Header,
    /// What was counted, in perf's words: `'make -j8'`, `process id '4120'`.
    pub title: String,
    pub runs: u32,
    /// The mean over runs, as are the two times below.
    pub elapsed_ns: u64,
    /// The command's own account of its time, with the children that it waited for.
    pub user_ns: Option<u64>,
    pub system_ns: Option<u64>,
    pub elapsed_error_percent: Option<f64>,
    /// The time of each run, when there were several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub elapsed_values_ns: Vec<u64>,
    pub events: Vec<Counter>,
    /// With `-I`. `events` then holds the totals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intervals: Vec<Interval>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// When it ended, since the start.
    pub time_ns: u64,
    pub duration_ns: u64,
    pub events: Vec<Counter>,
}

impl Report {
    /// Takes the runs of another report as further runs of this one. Intervals are dropped.
    pub fn merge(&mut self, other: Self) {
        self.append(other);
        self.summarize();
    }

    /// Adds runs, and leaves the means to `summarize`.
    pub(super) fn append(&mut self, mut other: Self) {
        self.spell_out_runs();
        other.spell_out_runs();
        let (ours, theirs) = (self.elapsed_values_ns.len(), other.elapsed_values_ns.len());
        let mean = |a: u64, b: u64| {
            let sum = u128::from(a) * ours as u128 + u128::from(b) * theirs as u128;
            (sum as f64 / (ours + theirs) as f64).round() as u64
        };
        self.user_ns = self.user_ns.zip(other.user_ns).map(|(a, b)| mean(a, b));
        self.system_ns = self.system_ns.zip(other.system_ns).map(|(a, b)| mean(a, b));

        let rows: HashMap<_, _> = identities(&self.events).into_iter().zip(0..).collect();
        for (identity, counter) in identities(&other.events).into_iter().zip(other.events) {
            let row = rows.get(&identity).copied().unwrap_or_else(|| {
                self.events.push(Counter { values: vec![None; ours], ..counter.clone() });
                self.events.len() - 1
            });
            let sum = &mut self.events[row];
            sum.supported |= counter.supported;
            sum.estimated |= counter.estimated;
            sum.set_times(
                mean(sum.enabled_ns, counter.enabled_ns),
                mean(sum.running_ns, counter.running_ns),
            );
            sum.values.extend(counter.values);
        }
        self.events.iter_mut().for_each(|counter| counter.values.resize(ours + theirs, None));
        self.elapsed_values_ns.extend(other.elapsed_values_ns);
        self.runs = (ours + theirs) as u32;
        self.intervals.clear();
        // Each run of a command has another pid, and is the same target for all that.
        match self.title == other.title {
            true => other.header.target.clone_from(&self.header.target),
            false => self.title = "several targets".into(),
        }
        self.header.merge(other.header);
    }

    fn spell_out_runs(&mut self) {
        if self.elapsed_values_ns.is_empty() {
            self.elapsed_values_ns = vec![self.elapsed_ns];
            self.events
                .iter_mut()
                .for_each(|counter| counter.values = vec![counter.value_or_idle()]);
        }
    }

    pub(super) fn summarize(&mut self) {
        let times: Vec<_> = self.elapsed_values_ns.iter().map(|ns| *ns as f64).collect();
        let (Some(elapsed), error) = mean_and_error(&times) else { return };
        (self.elapsed_ns, self.elapsed_error_percent) = (elapsed.round() as u64, error);
        for counter in &mut self.events {
            let ever_ran =
                counter.running_ns > 0 || counter.values.iter().flatten().any(|v| *v > 0.0);
            let values: Vec<_> =
                counter.values.iter().flatten().copied().filter(|_| ever_ran).collect();
            (counter.value, counter.error_percent) = mean_and_error(&values);
        }
        derive(&mut self.events, self.elapsed_ns);
    }
}

/// A label, and how many rows before it had the same: an event can be asked for twice.
fn identities(counters: &[Counter]) -> Vec<(String, usize)> {
    let mut seen: HashMap<String, usize> = HashMap::new();
    let identity = |counter: &Counter| {
        (counter.label(), *seen.entry(counter.label()).and_modify(|n| *n += 1).or_default())
    };
    counters.iter().map(identity).collect()
}
