//! The fields that every report starts with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Each report holds one, under `#[serde(flatten)]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub schema: String,
    pub host: Host,
    /// What was watched, in words: `shop (pid 4120)`.
    pub target: String,
    pub duration_ns: u64,
    pub warnings: Vec<String>,
    /// The warnings that keep this run from clearing the target: no gate passes while there is one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blind_spots: Vec<String>,
    /// Cause to count. A cause with nothing lost is absent.
    pub lost: BTreeMap<String, u64>,
}

/// The machine that was measured. A fact is `None` when it is unknown, or differs between the
/// machines of a merged report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: Option<String>,
    pub kernel: Option<String>,
    pub arch: Option<String>,
    pub cpus: Option<u32>,
}

impl Header {
    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Warns that something was not seen which could be what the user is looking for.
    pub fn cannot_judge(&mut self, reason: impl Into<String>) {
        let reason = reason.into();
        self.warn(&reason);
        if !self.blind_spots.contains(&reason) {
            self.blind_spots.push(reason);
        }
    }

    /// Takes over what a part of the same run lost or could not see.
    pub fn add_gaps(&mut self, other: &Self) {
        other.warnings.iter().for_each(|warning| self.warn(warning));
        other.blind_spots.iter().for_each(|reason| self.cannot_judge(reason));
        other.lost.iter().for_each(|(cause, count)| self.lose(cause, *count));
    }

    /// `cause` is a short snake_case key, which scripts may rely on.
    pub fn lose(&mut self, cause: &str, count: u64) {
        if count > 0 {
            let total = self.lost.entry(cause.into()).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Adds another recording, as if it had followed this one.
    pub fn merge(&mut self, other: Self) {
        fn keep_if_same<T: PartialEq>(ours: &mut Option<T>, theirs: Option<T>) {
            ours.take_if(|ours| Some(&*ours) != theirs.as_ref());
        }
        self.add_gaps(&other);
        keep_if_same(&mut self.host.name, other.host.name);
        keep_if_same(&mut self.host.kernel, other.host.kernel);
        keep_if_same(&mut self.host.arch, other.host.arch);
        keep_if_same(&mut self.host.cpus, other.host.cpus);
        if self.target != other.target {
            self.target = "several targets".into();
        }
        self.duration_ns = self.duration_ns.saturating_add(other.duration_ns);
    }
}
