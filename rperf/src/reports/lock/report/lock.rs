//! A row of the report, and who is to blame for it.

use serde::{Deserialize, Serialize};

use super::kind::Kind;
use crate::schema::{Address, Site};
use crate::sources::locks::figures::Figures;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Kernel,
    User,
}

/// A row of the report, or a part of one. A detail is `None` where it was not recorded, or
/// differs between the parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub name: String,
    pub scope: Scope,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub address: Option<Address>,
    /// The process of a user lock.
    pub pid: Option<u32>,
    pub thread: Option<Thread>,
    pub cgroup: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
    pub waiters: Vec<Blame>,
    pub holders: Vec<Blame>,
    /// Why it is taken for a lock, if it is built from a primitive that is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
    /// What the row is the sum of, so that a saved report can be grouped in another way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Lock>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub tid: u32,
    pub comm: Option<String>,
}

/// The waiting that a site suffered, or caused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blame {
    #[serde(flatten)]
    pub site: Site,
    /// `None` if several threads of that name were here.
    pub tid: Option<u32>,
    pub contended: u64,
    pub wait_ns: Total,
    pub estimated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    pub total: u64,
}

impl Scope {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::User => "user",
        }
    }
}

impl std::fmt::Display for Thread {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.comm.as_deref().unwrap_or("thread"))?;
        // An interrupt has no id, and neither has a goroutine.
        if self.tid == 0 { Ok(()) } else { write!(out, " ({})", self.tid) }
    }
}
