//! Counter readings: the `events` of a stat report and the `counters` of the others.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What one event counted, in the whole target or in one part of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    /// As the user spelt it.
    pub name: String,
    /// The mean over runs, with clocks in nanoseconds.
    pub value: Option<f64>,
    /// The standard error of the mean, as a percentage of the mean.
    pub error_percent: Option<f64>,
    /// Below 100, the event shared a hardware counter, and `value` is scaled up.
    pub running_percent: Option<f64>,
    pub metrics: Vec<Metric>,
    pub unit: Option<String>,
    /// False where the machine cannot count the event at all.
    pub supported: bool,
    /// `value` was scaled, or comes from the scheduler's ticks.
    pub estimated: bool,
    /// For how long the event should have counted, summed over threads or CPUs.
    pub enabled_ns: u64,
    /// For how long it did.
    pub running_ns: u64,
    /// perf's main name for a generic event: `cycles` for `cpu_core/cpu-cycles/u`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generic: Option<String>,
    /// The modifiers that limit what is counted, such as `u`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modes: Option<String>,
    /// The PMU of the kind of core that counted, on a hybrid CPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub core_kind: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Aggregate>,
    /// The value of each run, when there were several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Option<f64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub value: f64,
    pub unit: MetricUnit,
}

/// JSON has it in perf's words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum MetricUnit {
    InstructionsPerCycle,
    StallsPerInstruction,
    /// What follows the `%`, such as `of all branches`.
    Percent(String),
    /// Such as `GHz`.
    Other(String),
}

/// The CPU, thread or set of CPUs that a count is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Aggregate {
    pub kind: Aggregation,
    /// In perf's words: `CPU3`, `S0-D0-C1`, `N1`, `shop-4120`.
    pub name: String,
    /// How many CPUs were added up.
    pub cpus: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Aggregation {
    Thread,
    Cpu,
    Core,
    Die,
    Socket,
    Node,
}

impl fmt::Display for Aggregation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for MetricUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InstructionsPerCycle => f.write_str("insn per cycle"),
            Self::StallsPerInstruction => f.write_str("stalled cycles per insn"),
            Self::Percent(of) => write!(f, "% {of}"),
            Self::Other(unit) => f.write_str(unit),
        }
    }
}

impl From<MetricUnit> for String {
    fn from(unit: MetricUnit) -> Self {
        unit.to_string()
    }
}

impl From<String> for MetricUnit {
    fn from(words: String) -> Self {
        let mut named = [Self::InstructionsPerCycle, Self::StallsPerInstruction].into_iter();
        (named.find(|unit| unit.to_string() == words))
            .or_else(|| words.strip_prefix("% ").map(|of| Self::Percent(of.into())))
            .unwrap_or(Self::Other(words))
    }
}

impl Counter {
    /// Tells the counter from the others of a report: `cycles`, `CPU3 cycles`, `cycles in /web`.
    pub fn label(&self) -> String {
        let part = self.part.as_ref().map(|part| format!("{} ", part.name)).unwrap_or_default();
        let cgroup = self.cgroup.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        format!("{part}{}{cgroup}", self.name)
    }

    pub fn is(&self, generic: &str) -> bool {
        self.generic.as_deref() == Some(generic)
    }

    pub fn is_clock(&self) -> bool {
        self.is("task-clock") || self.is("cpu-clock")
    }

    /// Instructions per cycle, where the counter has that ratio.
    pub fn ipc(&self) -> Option<f64> {
        self.metrics
            .iter()
            .find(|it| it.unit == MetricUnit::InstructionsPerCycle)
            .map(|it| it.value)
    }

    /// `value`, or zero for an event that had nothing to count because its threads never ran.
    pub fn value_or_idle(&self) -> Option<f64> {
        self.value.or((self.supported && self.enabled_ns == 0).then_some(0.0))
    }

    /// Sets the times, and the running share that follows from them.
    pub fn set_times(&mut self, enabled_ns: u64, running_ns: u64) {
        (self.enabled_ns, self.running_ns) = (enabled_ns, running_ns);
        self.running_percent =
            (enabled_ns > 0).then(|| running_ns as f64 / enabled_ns as f64 * 100.0);
    }
}
