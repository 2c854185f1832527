//! What one bandwidth run found.

use serde::{Deserialize, Serialize};

use super::convergence::Convergence;
use super::loops::{Access, Kernel, Stores};
use super::memory::{Pages, size};
use super::sweep::Order;
use crate::schema::Header;

pub const SCHEMA: &str = "rperf.numa/1";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    pub workload: Workload,
    /// All threads' bytes over the slowest thread's time.
    pub gb_per_s: f64,
    pub threads: Vec<Thread>,
    pub convergence: Option<Convergence>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub processes: usize,
    /// In each process.
    pub threads: usize,
    pub global_bytes: u64,
    pub process_bytes: u64,
    pub locked_bytes: u64,
    pub thread_bytes: u64,
    /// Whether rperf chose the sizes.
    pub size_picked: bool,
    /// The last-level caches of the CPUs that the threads may use.
    pub cache_bytes: Option<u64>,
    pub access: Access,
    pub order: Order,
    pub kernel: Kernel,
    /// `None` until a trial has chosen.
    pub stores: Option<Stores>,
    pub pages: Pages,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub process: usize,
    pub thread: usize,
    pub bytes: u64,
    /// Whole loops; `bytes` also has the part of the last one.
    pub loops: u64,
    pub runtime_ns: u64,
    pub gb_per_s: f64,
    pub user_ns: u64,
    pub system_ns: u64,
    /// Where it ran at the end.
    pub cpu: u32,
    pub node: Option<u32>,
    /// The share of its memory on `node`.
    pub local_percent: Option<f64>,
    pub memory: Option<Vec<NodeShare>>,
    pub perturbations: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeShare {
    pub node: u32,
    pub percent: f64,
}

impl From<(u32, f64)> for NodeShare {
    fn from((node, percent): (u32, f64)) -> Self {
        Self { node, percent }
    }
}

impl Report {
    /// The mean over the threads, if all were measured.
    pub fn mean(&self, of: impl Fn(&Thread) -> Option<f64>) -> Option<f64> {
        let sum = self.threads.iter().map(of).sum::<Option<f64>>()?;
        (!self.threads.is_empty()).then(|| sum / self.threads.len() as f64)
    }
}

impl Thread {
    pub fn name(&self) -> String {
        format!("process{}:thread{}", self.process, self.thread)
    }

    pub fn percent_on(&self, node: u32) -> Option<f64> {
        let share = self.memory.as_ref()?.iter().find(|share| share.node == node);
        Some(share.map_or(0.0, |share| share.percent))
    }
}

impl Workload {
    pub fn working_set(&self) -> u64 {
        let own = self.thread_bytes.saturating_mul(self.threads as u64);
        let processes =
            own.saturating_add(self.process_bytes).saturating_mul(self.processes as u64);
        processes.saturating_add(self.global_bytes)
    }

    /// `1 process x 2 threads, 1 GiB a thread`.
    pub fn summary(&self) -> String {
        let plural = |count, ending| if count == 1 { "" } else { ending };
        let (processes, threads) = (self.processes, self.threads);
        let crew = format!(
            "{processes} process{} x {threads} thread{}",
            plural(processes, "es"),
            plural(threads, "s")
        );
        let sizes = [
            (self.global_bytes, "global"),
            (self.process_bytes, "a process"),
            (self.locked_bytes, "of it again under a lock"),
            (self.thread_bytes, "a thread"),
        ];
        let sizes = sizes.into_iter().filter(|(bytes, _)| *bytes > 0);
        sizes.fold(crew, |text, (bytes, whose)| format!("{text}, {} {whose}", size(bytes)))
    }

    /// How the memory was worked on, and how it compares with the cache.
    pub fn method(&self) -> String {
        let order = match self.order {
            Order::Forwards => "forwards",
            Order::Alternating => "forwards and backwards",
            Order::Random => "random walk",
        };
        let stores =
            if self.stores == Some(Stores::NonTemporal) { " with non-temporal stores" } else { "" };
        let pages = match self.pages {
            Pages::Huge => ", asking for huge pages",
            Pages::Small => ", small pages",
            Pages::System => "",
        };
        let (access, kernel, total) = (self.access.words(), self.kernel.name(), self.working_set());
        let beside_cache =
            match self.cache_bytes.map(|cache| (size(cache), total as f64 / cache as f64)) {
                Some((cache, ..=1.0)) => format!(", which fits in the {cache} last-level cache"),
                Some((cache, times)) => format!(", {times:.1} times the {cache} last-level cache"),
                None => String::new(),
            };
        let verb = if self.size_picked { "Picked" } else { "That is" };
        format!(
            "{verb} {} in all{beside_cache}.\nAccess: {access}, {order}, {kernel} loop{stores}{pages}.",
            size(total)
        )
    }
}
