//! The CPUs that were watched, and how much of them the target was allowed.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::schedule::CpuTime;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// Those that were watched, in order.
    pub cpus: Vec<u32>,
    /// Those that the target was given: rperf's own for a command, and else its cpuset's.
    pub offered_cpus: Vec<u32>,
    /// Each distinct set of CPUs that threads were bound to, when they were last looked at.
    pub affinities: Vec<Affinity>,
    /// By CPU, over the whole window.
    pub cpu_times: BTreeMap<u32, CpuTime>,
    pub throttlings: Vec<Throttling>,
    /// What the hypervisor took from the watched CPUs.
    pub steal_ns: u64,
    /// rperf's.
    pub own_pid: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Affinity {
    pub cpus: Vec<u32>,
    pub tids: Vec<u32>,
}

/// A quota, and when it was in force.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Throttling {
    pub cgroup: String,
    pub cpus: f64,
    pub pids: FxHashSet<u32>,
    /// The cgroup was stopped now and then in each of these, which are in order.
    pub periods: Vec<Range<u64>>,
}
