//! The report of `rperf scale`.

use serde::{Deserialize, Serialize};

use crate::reports::why;
use crate::schema::{Header, Site};
use crate::text::units::counted;

pub const SCHEMA: &str = "rperf.scale/1";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Its `duration_ns` is that of all the timed runs together.
    #[serde(flatten)]
    pub header: Header,
    /// By rising count of CPUs. The first is the baseline.
    pub points: Vec<Point>,
    /// What followed the number of `--metric`, without a prefix: `B/s` for `GB/s`.
    #[serde(default)]
    pub throughput_unit: Option<String>,
    /// The counts that were to be measured when the user interrupted.
    pub unmeasured_cpus: Vec<u32>,
    /// From the first point to the last, worst first.
    pub inflated: Vec<Inflated>,
    pub forecast: Option<Forecast>,
    #[serde(default)]
    pub ceiling: Option<Ceiling>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Point {
    pub cpus: u32,
    pub cpu_ids: Vec<u32>,
    pub runs: u32,
    /// The mean over the runs, as are the next two.
    pub elapsed_ns: u64,
    pub cpu_ns: u64,
    /// What `--metric` found. With it, speed is throughput and not time.
    pub throughput: Option<f64>,
    pub speedup: f64,
    pub efficiency_percent: f64,
    /// The standard error of the speedup; for the baseline, of its own speed.
    pub error_percent: Option<f64>,
    pub values: Vec<Run>,
    /// Of one more run, which was traced.
    pub why: Option<why::report::Report>,
    /// Its parts add up to the ideal speedup less `speedup`.
    pub gap: Vec<GapPart>,
    /// What `bench numa` reads on these CPUs, where memory seems to be the limit.
    pub memory_gb_per_s: Option<f64>,
}

/// The speedup that one kind of cause costs. For `work`, that is work which got slower.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GapPart {
    pub kind: why::report::Kind,
    /// The worst cause of that kind.
    pub name: Option<String>,
    pub speedup: f64,
}

/// A function whose CPU time for the same work grew, at the line that grew most.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inflated {
    #[serde(flatten)]
    pub site: Site,
    pub baseline_ns: u64,
    pub extra_ns: u64,
    pub explanation: Option<Explanation>,
    /// The lock or the line's variables.
    pub object: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Explanation {
    Spin,
    ContendedLine,
    Lock,
    /// An inference: the samples sit on streaming loads, and nothing else explains it.
    Memory,
}

/// One run that was not traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub elapsed_ns: u64,
    /// The command's, and that of the children that it waited for.
    pub cpu_ns: u64,
    /// What other processes and the hypervisor had of its CPUs meanwhile.
    #[serde(default)]
    pub others_ns: Option<u64>,
    pub throughput: Option<f64>,
}

/// What the Universal Scalability Law expects of more CPUs than were measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub cpus: u32,
    /// The speedup on that many.
    #[serde(flatten)]
    pub speedup: Range,
    /// The law's σ and κ.
    pub contention: f64,
    pub coherency: f64,
    /// The peak is looked for up to this many CPUs. One that is there may lie further on.
    pub horizon_cpus: u32,
    pub peak_cpus: Range,
    pub peak_speedup: Range,
}

/// The most that the limits of the last traced run allow on more CPUs than were measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ceiling {
    pub cpus: u32,
    /// The speedup on that many.
    #[serde(flatten)]
    pub speedup: Range,
    /// What is full first, if anything was found, and on how many cores.
    pub limit: Option<String>,
    pub max_cores: Option<Range>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub low: f64,
    pub likely: f64,
    pub high: f64,
}

impl Report {
    /// The speedup of a program that loses nothing.
    pub fn ideal(&self, cpus: u32) -> f64 {
        f64::from(cpus) / self.points.first().map_or(1.0, |first| first.cpus.into())
    }
}

impl Point {
    pub fn name(&self) -> String {
        counted(self.cpus.into(), "CPU")
    }
}
