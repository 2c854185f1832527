//! The target's processes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One process, under the last program that it ran.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    /// The thread that forked it. Zero if it is older than the trace.
    pub parent_tid: u32,
    /// Within the window.
    pub start: u64,
    pub end: u64,
    /// The program, and the arguments that name files.
    pub command: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Grouping {
    Process,
    Cgroup,
    /// Each of the target's cgroups, with those below it.
    #[value(skip)]
    WatchedCgroups,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ranking {
    pub grouping: Grouping,
    /// By process.
    pub cgroups: BTreeMap<u32, String>,
    pub watched_cgroups: Vec<String>,
}
