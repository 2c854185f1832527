//! The report of `rperf scale`.

use serde::{Deserialize, Serialize};

use crate::output::units::counted;
use crate::report::Header;

pub const SCHEMA: &str = "rperf.scale/1";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Its `duration_ns` is that of all the timed runs together.
    #[serde(flatten)]
    pub header: Header,
    /// By rising count of CPUs. The first is the baseline.
    pub points: Vec<Point>,
    /// The counts that were to be measured when the user interrupted.
    pub unmeasured_cpus: Vec<u32>,
    pub forecast: Option<Forecast>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
}

/// One run that was not traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub elapsed_ns: u64,
    /// The command's, and that of the children that it waited for.
    pub cpu_ns: u64,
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
