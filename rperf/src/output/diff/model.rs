//! The result of a comparison.

use serde::{Deserialize, Serialize};

use crate::output::finding::{FindingKind, Per};
use crate::schema::Header;
use crate::text::units::Unit;

pub const SCHEMA: &str = "rperf.diff/1";
/// Where the noise is unknown, a smaller change counts as none.
pub const DEFAULT_THRESHOLD_PERCENT: f64 = 10.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diff {
    #[serde(flatten)]
    pub header: Header,
    pub before: Side,
    pub after: Side,
    pub per: Per,
    pub threshold_percent: Option<f64>,
    pub entries: Vec<Comparison>,
    #[serde(skip)]
    pub has_fixed_findings: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub file: String,
    pub schema: String,
    pub target: String,
    pub duration_ns: u64,
}

/// One finding, before and after.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub kind: FindingKind,
    pub name: String,
    #[serde(rename = "type")]
    pub subtype: Option<String>,
    pub change: Change,
    /// It changed by too little to matter, however large the percentage.
    pub minor: bool,
    pub state_before: Option<String>,
    pub state_after: Option<String>,
    pub figures: Vec<Figure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Worse,
    Came,
    Better,
    Gone,
    /// In a figure that has no good direction.
    Changed,
    Same,
    /// Measured on one side at most.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub unit: Unit,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub change_percent: Option<f64>,
    /// The change that chance stays within 19 times in 20. It takes repeated runs on both sides.
    pub noise_percent: Option<f64>,
    pub exceeds_noise: Option<bool>,
}

impl Comparison {
    pub fn matters(&self) -> bool {
        !(self.minor || matches!(self.change, Change::Same | Change::Unknown))
    }
}
