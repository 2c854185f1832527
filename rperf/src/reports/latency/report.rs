//! The latency report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::analysis::latency::RequestSummary;
use crate::schema::{Header, Kind, Site};

pub const SCHEMA: &str = "rperf.latency/1";
pub const MOST_STALLS: usize = 20;
/// How the names of the causes start that delay a client outside of what is timed.
pub const ACCEPT_QUEUE: &str = "the accept queue of";
pub const NAGLE: &str = "Nagle's rule on";
/// A listener's pairing is unsure if one message in this many does not fit it.
const UNSURE: u64 = 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    pub verdict: String,
    /// When it began, in nanoseconds since 1970.
    pub wall_clock_ns: u64,
    /// Whether the kernel can show requests.
    pub sees_requests: bool,
    pub requests: Option<RequestSummary>,
    /// Busiest first.
    pub ports: Vec<Port>,
    /// As the user set it.
    pub slower_than_ns: Option<u64>,
    /// That, or the one which follows from the median of all requests.
    pub threshold_ns: u64,
    /// How many requests were slow, besides the long polls.
    pub slow: u64,
    /// Slow requests that waited for something to happen outside.
    pub long_polls: u64,
    /// Worst first, and the minor ones last.
    pub causes: Vec<Cause>,
    /// Longest first.
    pub stalls: Vec<Stall>,
    /// What requests that are not slow spend their time on. Largest first.
    pub usual: Vec<Usual>,
    pub timeline: Vec<Column>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    pub address: String,
    pub requests: Option<RequestSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cause {
    pub kind: Kind,
    pub name: String,
    /// What slow requests spent on it beyond what usual ones do.
    pub delay_ns: u64,
    /// The part of that in which they queued for each other, after it had ended.
    pub backlog_ns: u64,
    /// What they spent on it before they were read.
    #[serde(default)]
    pub unread_ns: u64,
    /// The slow requests that spent more on it than on anything else.
    pub count: u64,
    /// The most that one of those spent on it.
    /// `None` if it was no request's largest delay.
    pub longest_ns: Option<u64>,
    /// How often it lasted longer than the threshold without a break.
    pub stalls: u64,
    /// What a usual request spends on it.
    pub usual_ns: u64,
    /// The delay is the clients', and follows from a count.
    pub estimated: bool,
    pub minor: bool,
    pub culprits: Vec<Blame>,
    pub waiters: Vec<Blame>,
    pub evidence: Vec<String>,
    /// Empty where the evidence supports no advice.
    pub fix: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blame {
    #[serde(flatten)]
    pub site: Site,
    pub delay_ns: u64,
    /// For a culprit that was itself asleep: what for.
    pub waits_for: Option<String>,
}

/// Slow requests that overlap in time, or a thread's long wait. Its times are those of the slowest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stall {
    /// From the start of the run.
    pub start_ns: u64,
    pub wall_clock_ns: u64,
    pub duration_ns: u64,
    pub kind: Kind,
    pub name: String,
    /// How many requests or threads it held up.
    pub count: u64,
    /// `None` if the slowest is no request.
    pub listener: Option<String>,
    pub tid: Option<u32>,
    /// Until it was read.
    pub unread_ns: u64,
    /// It arrived while its connection was in the accept queue.
    pub was_unaccepted: bool,
    pub culprits: Vec<Blame>,
    pub waiters: Vec<Blame>,
    pub path: Vec<Segment>,
}

/// A part of a critical path. It is sampled, so its ends are estimates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    /// From the start of its stall.
    pub start_ns: u64,
    pub duration_ns: u64,
    pub kind: Kind,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usual {
    pub kind: Kind,
    pub name: String,
    /// An estimate, for all requests together.
    pub total_ns: u64,
}

/// The requests that ended in one part of the run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Column {
    pub duration_ns: u64,
    /// By the power of two that their nanoseconds are at least. Estimates, under a high load.
    pub counts: BTreeMap<u64, u64>,
}

impl Port {
    pub fn is_unsure(&self) -> bool {
        self.requests.as_ref().is_some_and(|RequestSummary { totals, .. }| {
            totals.overlaps.saturating_add(totals.pushes) > totals.count / UNSURE + 2
        })
    }
}

impl Cause {
    pub fn new(kind: Kind, name: impl Into<String>) -> Self {
        let (delay_ns, backlog_ns, count, longest_ns, stalls, usual_ns) = Default::default();
        let (culprits, waiters, evidence, fix) = Default::default();
        Self {
            kind,
            name: name.into(),
            delay_ns,
            backlog_ns,
            unread_ns: 0,
            count,
            longest_ns,
            stalls,
            usual_ns,
            estimated: false,
            minor: true,
            culprits,
            waiters,
            evidence,
            fix,
        }
    }

    pub fn label(&self) -> String {
        label(self.kind, &self.name)
    }
}

impl Stall {
    /// The path by what was waited for, in order of first appearance, each with its total.
    pub fn lanes(&self) -> Vec<(Vec<&Segment>, u64)> {
        let mut lanes = Vec::<(Vec<&Segment>, u64)>::new();
        for segment in &self.path {
            let is_its = |it: &(Vec<&Segment>, _)| {
                (it.0[0].kind, &it.0[0].name) == (segment.kind, &segment.name)
            };
            let index = lanes.iter().position(is_its).unwrap_or(lanes.len());
            lanes.resize(lanes.len().max(index + 1), Default::default());
            lanes[index].0.push(segment);
            lanes[index].1 = lanes[index].1.saturating_add(segment.duration_ns);
        }
        lanes
    }
}

/// A kind and a name, as they read in a sentence.
pub fn label(kind: Kind, name: &str) -> String {
    match kind {
        Kind::Lock => format!("lock {name}"),
        Kind::Work => format!("work in {name}"),
        Kind::Queued if !name.starts_with(ACCEPT_QUEUE) => format!("queueing behind {name}"),
        Kind::Sleep if !name.contains(' ') => format!("sleeping in {name}"),
        Kind::Quota => format!("the CPU quota of {name}"),
        Kind::OtherProcesses => format!("the run queue, behind {name}"),
        _ => name.into(),
    }
}
