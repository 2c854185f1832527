//! Whether, and when, the threads of each process gather on one node.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How long threads must stay together before it counts as more than chance.
const HOLD: Duration = Duration::from_secs(1);
const MOST_CHANGES: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Convergence {
    /// Since when each process has been on one node; `None` if one was spread at the end.
    pub latency_ns: Option<u64>,
    /// The first arrangement of the threads, and each later one that differs.
    pub changes: Vec<Arrangement>,
    /// The changes that are missing just before the last one, because the list was full.
    pub changes_left_out: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrangement {
    pub time_ns: u64,
    /// The processes whose threads are on more than one node.
    pub spread_processes: usize,
    pub nodes: Vec<NodeLoad>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeLoad {
    pub node: u32,
    pub threads: usize,
    pub processes: usize,
}

impl Convergence {
    /// `nodes` has each thread's node, process by process.
    pub fn observe(&mut self, time: Duration, nodes: &[u32], threads_per_process: usize) {
        let time_ns = time.as_nanos() as u64;
        let processes = || nodes.chunks(threads_per_process);
        let spread_processes = processes().filter(|own| own.iter().any(|n| *n != own[0])).count();
        self.latency_ns = (spread_processes == 0).then(|| self.latency_ns.unwrap_or(time_ns));
        let load = |node: &u32| NodeLoad {
            node: *node,
            threads: nodes.iter().filter(|other| *other == node).count(),
            processes: processes().filter(|own| own.contains(node)).count(),
        };
        let nodes: Vec<_> = nodes.iter().collect::<BTreeSet<_>>().into_iter().map(load).collect();
        let last = self.changes.last();
        if last.is_some_and(|last| last.nodes == nodes && last.spread_processes == spread_processes)
        {
            return;
        }
        if self.changes.len() == MOST_CHANGES {
            self.changes.pop();
            self.changes_left_out += 1;
        }
        self.changes.push(Arrangement { time_ns, spread_processes, nodes });
    }

    pub fn has_held(&self, time: Duration) -> bool {
        self.latency_ns.is_some_and(|since| time >= Duration::from_nanos(since) + HOLD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passing_moment_together_is_not_convergence() {
        let mut found = Convergence::default();
        let steps = [[0, 0, 3, 3], [0, 3, 3, 3], [0, 3, 3, 3], [3, 3, 0, 0], [0, 0, 3, 3]];
        for (second, nodes) in steps.iter().enumerate() {
            let time = Duration::from_secs(second as u64);
            found.observe(time, nodes, 2);
            assert_eq!(found.has_held(time), second == 4);
        }
        assert_eq!(found.latency_ns, Some(3_000_000_000));
        assert_eq!(found.changes.iter().map(|c| c.spread_processes).collect::<Vec<_>>(), [0, 1, 0]);
        assert_eq!(found.changes[1].nodes[1], NodeLoad { node: 3, threads: 3, processes: 2 });
    }
}
