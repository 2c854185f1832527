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

/// A process's anonymous memory in bytes, over some readings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Residency {
    pub lowest: u64,
    pub highest: u64,
    pub last: u64,
    /// The sum of its falls.
    pub given_back: u64,
}

impl Residency {
    /// Less memory than this comes and goes with any heap and its threads' stacks.
    pub const LEAST_SWING: u64 = 8 << 20;

    pub fn at(bytes: u64) -> Self {
        Self { lowest: bytes, highest: bytes, last: bytes, given_back: 0 }
    }

    pub fn moves_to(&mut self, bytes: u64) {
        self.given_back += self.last.saturating_sub(bytes);
        (self.lowest, self.highest) = (self.lowest.min(bytes), self.highest.max(bytes));
        self.last = bytes;
    }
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
