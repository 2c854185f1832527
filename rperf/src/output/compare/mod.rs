//! Judging a report: against another one, or against limits.

pub mod diff;
pub mod gate;

use serde::{Deserialize, Serialize};

use crate::output::units::{count, duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Ns,
    Count,
    Percent,
    GbPerS,
    Ratio,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Ns => duration(value.round() as u64),
            Self::Count if value >= 100.0 || value.fract() == 0.0 => count(value.round() as u64),
            Self::Count | Self::Ratio => format!("{value:.2}"),
            Self::Percent => format!("{value:.1}%"),
            Self::GbPerS => format!("{value:.2} GB/sec"),
        }
    }
}

/// Instructions per cycle, where a counter has that ratio.
fn ipc(counter: &crate::report::counter::Counter) -> Option<f64> {
    counter.metrics.iter().find(|metric| metric.unit == "insn per cycle").map(|metric| metric.value)
}
