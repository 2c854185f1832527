//! The CPUs, nodes and memory that this process may use.

use std::fs;

use anyhow::{Result, bail};

use super::free_memory::{self, Room};
use super::memory::{MIB, size};
use super::{interrupt, placement};
use crate::exit::bail_usage;
use crate::kernel::id_list::IdList;
use crate::kernel::topology::Topology;

/// Stands in for a last-level cache whose size the firmware does not tell.
const ASSUMED_CACHE: u64 = 32 * MIB;

pub struct Machine {
    pub topology: Topology,
    /// The affinity that rperf was started with: where unbound threads run.
    pub cpus: IdList,
    /// The CPUs that can be asked for, which include isolated ones.
    pub cpuset: IdList,
    /// How many CPUs the affinity and the cgroup's quota can keep busy.
    pub parallelism: usize,
    /// The cpuset's nodes that have memory.
    pub memory_nodes: IdList,
    pub room: Room,
    pub has_huge_pages: bool,
    pub has_shared_huge_pages: bool,
}

impl Machine {
    /// From here on, SIGINT and SIGTERM end a benchmark early, and not the process.
    pub fn prepare() -> Result<Self> {
        interrupt::catch()?;
        let topology = Topology::read()?;
        let online: IdList = topology.cpus.iter().map(|cpu| cpu.id).collect();
        // The kernel cuts a wish for all CPUs down to the cpuset.
        let cpuset = placement::on_own_thread(|| {
            placement::run_on(&online).and_then(|()| placement::affinity())
        })?;
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let allowed = status.lines().find_map(|line| line.strip_prefix("Mems_allowed_list:"));
        let allowed = allowed.and_then(|list| list.parse::<IdList>().ok());
        let nodes = topology.nodes.iter().filter(|node| node.has_memory()).map(|node| node.id);
        let allows_huge_pages = |setting| {
            let modes =
                fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{setting}"));
            modes.is_ok_and(|modes| !modes.contains("[never]") && !modes.contains("[deny]"))
        };
        Ok(Self {
            cpus: placement::affinity()?,
            cpuset,
            parallelism: std::thread::available_parallelism().map_or(1, usize::from),
            memory_nodes: nodes
                .filter(|id| allowed.as_ref().is_none_or(|a| a.contains(id)))
                .collect(),
            room: free_memory::room()?,
            has_huge_pages: allows_huge_pages("enabled"),
            has_shared_huge_pages: allows_huge_pages("shmem_enabled"),
            topology,
        })
    }

    /// The nodes on which unbound threads can run, each with those CPUs.
    pub fn cpu_nodes(&self) -> Vec<(u32, IdList)> {
        let usable =
            |cpus: &IdList| cpus.iter().copied().filter(|c| self.cpus.contains(c)).collect();
        let nodes = self.topology.nodes.iter().map(|node| (node.id, usable(&node.cpus)));
        nodes.filter(|(_, cpus): &(u32, IdList)| !cpus.is_empty()).collect()
    }

    pub fn check_cpu(&self, cpu: u32) -> Result<()> {
        let why = match self.topology.cpu(cpu) {
            _ if self.cpuset.binary_search(&cpu).is_ok() => return Ok(()),
            Some(_) => "is outside this process's cpuset",
            None => "is offline or not there",
        };
        bail_usage!("CPU {cpu} {why}; choose from {}", self.cpuset)
    }

    pub fn check_node(&self, id: u32) -> Result<()> {
        let why = match self.topology.node(id) {
            _ if self.memory_nodes.contains(&id) => return Ok(()),
            Some(node) if node.has_memory() => "is outside this process's cpuset",
            Some(_) => "has no memory",
            None => "is offline or not there",
        };
        bail_usage!("node {id} {why}; choose from {}", self.memory_nodes)
    }

    /// The node to bind to. Where there is no choice, a container that forbids binding can run.
    pub fn binding(&self, node: Option<u32>) -> Option<u32> {
        node.filter(|_| self.memory_nodes.len() > 1)
    }

    /// What may be taken from one node, or from all.
    pub fn room_on(&self, node: Option<u32>) -> Room {
        let available = |id: &u32| Some(self.topology.node(*id)?.memory?.available);
        let on_nodes = match node {
            Some(node) => available(&node).map(|bytes| Room(bytes, "on that node")),
            None if self.memory_nodes.len() == self.topology.nodes.len() => None,
            None => (self.memory_nodes.iter().map(available).sum::<Option<u64>>())
                .map(|bytes| Room(bytes, "on the cpuset's nodes")),
        };
        on_nodes.map_or(self.room, |on_nodes| on_nodes.min(self.room))
    }

    pub fn check_room(&self, node: Option<u32>, bytes: u64) -> Result<()> {
        let Room(free, whose) = self.room_on(node);
        // Page tables and the kernel's own reserves take their share.
        let usable = free - free / 32;
        if bytes > usable {
            let place = node.map(|node| format!(" on node {node}")).unwrap_or_default();
            bail!(
                "this needs {} of memory{place}, but only {} is free {whose}; ask for less",
                size(bytes),
                size(usable)
            );
        }
        Ok(())
    }

    /// A working set for `cpus` of which their caches hold little, if half the free memory allows.
    pub fn beyond_cache(&self, cpus: &[u32], node: Option<u32>) -> u64 {
        let cache = self.topology.last_level_cache(cpus).unwrap_or(ASSUMED_CACHE);
        (16 * cache).max(128 * MIB).min(self.room_on(node).0 / 2)
    }
}

#[cfg(test)]
impl Machine {
    /// See [`Topology::example`]. The whole of it may be used.
    pub fn example(nodes: &[(u32, &str, u64)]) -> Self {
        let topology = Topology::example(nodes);
        let cpus: IdList = topology.cpus.iter().map(|cpu| cpu.id).collect();
        Self {
            cpuset: cpus.clone(),
            parallelism: cpus.len(),
            cpus,
            memory_nodes: nodes.iter().filter(|node| node.2 > 0).map(|node| node.0).collect(),
            room: Room(nodes.iter().map(|node| node.2 * MIB).sum(), "on this machine"),
            has_huge_pages: true,
            has_shared_huge_pages: true,
            topology,
        }
    }
}
