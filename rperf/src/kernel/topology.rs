//! Which core, die, socket and NUMA node each CPU belongs to, as sysfs tells it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::id_list::IdList;

/// An online CPU. Ids are the kernel's: `core` and `die` are unique only within a socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpu {
    pub id: u32,
    pub core: u32,
    /// 0 on an architecture that has no dies.
    pub die: u32,
    pub socket: u32,
    pub node: u32,
    /// The CPUs of the same core, this one included.
    pub siblings: IdList,
}

/// An online node. It may have no CPUs, or no memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: u32,
    pub cpus: IdList,
    /// `None` on a kernel without NUMA, where one node stands for the whole machine.
    pub memory: Option<NodeMemory>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeMemory {
    pub total: u64,
    /// Free memory, and the caches that the kernel can drop.
    pub available: u64,
}

/// CPUs and nodes in rising order of id. Both may have gaps, so an id is not an index.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub cpus: Vec<Cpu>,
    pub nodes: Vec<Node>,
    /// The size of each last-level cache, by the CPUs that share it.
    caches: BTreeMap<Vec<u32>, u64>,
}

impl Node {
    pub fn has_memory(&self) -> bool {
        self.memory.is_none_or(|memory| memory.total > 0)
    }
}

impl Topology {
    pub fn read() -> Result<Self> {
        Self::read_from(Path::new("/sys"))
    }

    /// `sysfs` is the folder that holds `devices/system`.
    pub fn read_from(sysfs: &Path) -> Result<Self> {
        let system = sysfs.join("devices/system");
        let online = IdList::read(system.join("cpu/online"))?;
        let mut topology = Self { nodes: nodes(&system.join("node"), &online)?, ..Self::default() };
        for &id in online.iter() {
            let folder = system.join(format!("cpu/cpu{id}"));
            // Firmware that does not know an id leaves the file out, or writes -1.
            let number = |name| text(&folder.join("topology").join(name))?.parse().ok();
            let node = topology.nodes.iter().find(|node| node.cpus.contains(&id));
            topology.cpus.push(Cpu {
                id,
                core: number("core_id").unwrap_or(id),
                die: number("die_id").unwrap_or(0),
                socket: number("physical_package_id").unwrap_or(0),
                node: node.with_context(|| format!("CPU {id} is in no online NUMA node"))?.id,
                siblings: IdList::read(folder.join("topology/thread_siblings_list"))
                    .unwrap_or_else(|_| IdList::from_iter([id])),
            });
            topology.caches.extend(last_level_cache(&folder.join("cache")));
        }
        Ok(topology)
    }

    pub fn cpu(&self, id: u32) -> Option<&Cpu> {
        self.cpus.binary_search_by_key(&id, |cpu| cpu.id).ok().map(|index| &self.cpus[index])
    }

    pub fn node(&self, id: u32) -> Option<&Node> {
        self.nodes.iter().find(|node| node.id == id)
    }

    pub fn node_of(&self, cpu: u32) -> Option<u32> {
        self.cpu(cpu).map(|cpu| cpu.node)
    }

    /// The bytes of all last-level caches that serve any of `cpus`, if the firmware tells.
    pub fn last_level_cache(&self, cpus: &[u32]) -> Option<u64> {
        let serves = |sharers: &[u32]| sharers.iter().any(|cpu| cpus.contains(cpu));
        let sizes = self.caches.iter().filter(|(sharers, _)| serves(sharers));
        sizes.map(|(_, size)| *size).reduce(u64::saturating_add)
    }
}

pub const USUAL_LINE_SIZE: u32 = 64;
/// A64FX and s390 have the longest lines.
const LONGEST_LINE: u32 = 256;

/// What counts as a line, on a machine whose own are of `size` bytes.
pub fn line_size(size: u32, is_doubled: bool) -> u32 {
    (size << u32::from(is_doubled)).min(LONGEST_LINE)
}

/// The size of the lines that move between this machine's cores.
pub fn cache_line_size() -> u32 {
    line_size_in(Path::new("/sys/devices/system/cpu/cpu0/cache"))
}

/// Whether a machine's claim is believable.
pub fn is_line_size(bytes: u32) -> bool {
    bytes.is_power_of_two() && (32..=LONGEST_LINE).contains(&bytes)
}

/// The longest line of any of a CPU's caches, or 64 bytes if the firmware does not tell.
fn line_size_in(folder: &Path) -> u32 {
    let caches = fs::read_dir(folder).into_iter().flatten().flatten();
    let sizes = caches.filter_map(|it| text(&it.path().join("coherency_line_size"))?.parse().ok());
    sizes.filter(|size| is_line_size(*size)).max().unwrap_or(USUAL_LINE_SIZE)
}

fn text(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

fn nodes(folder: &Path, online_cpus: &IdList) -> Result<Vec<Node>> {
    if !folder.exists() {
        return Ok(vec![Node { id: 0, cpus: online_cpus.clone(), memory: None }]);
    }
    let node = |&id: &u32| {
        let folder = folder.join(format!("node{id}"));
        let cpus = IdList::read(folder.join("cpulist"))?;
        let meminfo = folder.join("meminfo");
        let meminfo =
            text(&meminfo).with_context(|| format!("cannot read {}", meminfo.display()))?;
        Ok(Node {
            id,
            cpus: cpus.iter().copied().filter(|cpu| online_cpus.contains(cpu)).collect(),
            memory: Some(node_memory(&meminfo)),
        })
    };
    IdList::read(folder.join("online"))?.iter().map(node).collect()
}

/// Reads lines such as `Node 0 MemFree:   1024 kB`.
fn node_memory(meminfo: &str) -> NodeMemory {
    let bytes = |key: &str| {
        let value = meminfo.split_whitespace().skip_while(|word| *word != key).nth(1);
        value.and_then(|kib| kib.parse::<u64>().ok()).map_or(0, |kib| kib * 1024)
    };
    let available = ["MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:"];
    NodeMemory { total: bytes("MemTotal:"), available: available.map(bytes).iter().sum() }
}

fn last_level_cache(folder: &Path) -> Option<(Vec<u32>, u64)> {
    let describe = |index: std::path::PathBuf| {
        let level: u32 = text(&index.join("level"))?.parse().ok()?;
        let kib: u64 = text(&index.join("size"))?.strip_suffix('K')?.parse().ok()?;
        let sharers = IdList::read(index.join("shared_cpu_list")).ok()?;
        (text(&index.join("type"))? != "Instruction").then(|| (level, kib * 1024, sharers.to_vec()))
    };
    let caches = fs::read_dir(folder).ok()?.filter_map(|entry| describe(entry.ok()?.path()));
    caches.max().map(|(_, size, sharers)| (sharers, size))
}

#[cfg(test)]
impl Topology {
    /// A machine of `(node id, its CPUs, its MiB)`, read from a sysfs made for it. Each node is a
    /// socket with 8 MiB of cache, and CPUs 2n and 2n + 1 are the two threads of one core.
    pub fn example(nodes: &[(u32, &str, u64)]) -> Self {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: String, text: String| {
            let path = sysfs.path().join("devices/system").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text + "\n").unwrap();
        };
        let cpus: Vec<_> = nodes.iter().map(|node| node.1).collect();
        write("cpu/online".into(), cpus.join(","));
        write("node/online".into(), nodes.iter().map(|n| n.0).collect::<IdList>().to_string());
        for (socket, &(node, cpus, mib)) in nodes.iter().enumerate() {
            write(format!("node/node{node}/cpulist"), cpus.into());
            let line = |key, kib: u64| format!("Node {node} {key}: {kib} kB\n");
            let meminfo = line("MemTotal", mib * 1024)
                + &line("MemFree", mib * 512)
                + &line("Inactive(file)", mib * 256);
            write(format!("node/node{node}/meminfo"), meminfo);
            for cpu in cpus.parse::<IdList>().unwrap().iter() {
                let file = |name, text| write(format!("cpu/cpu{cpu}/{name}"), text);
                file("topology/core_id", (cpu / 2).to_string());
                file("topology/die_id", "-1".into());
                file("topology/physical_package_id", socket.to_string());
                file("topology/thread_siblings_list", format!("{},{}", cpu & !1, cpu | 1));
                file("cache/index3/level", "3".into());
                file("cache/index3/type", "Unified".into());
                file("cache/index3/size", "8192K".into());
                file("cache/index3/shared_cpu_list", cpus.into());
            }
        }
        Self::read_from(sysfs.path()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_and_nodes_without_cpus_or_memory() {
        let topology = Topology::example(&[(0, "0-1", 1024), (2, "4-7", 0), (8, "", 2048)]);
        let cpu = topology.cpu(5).unwrap();
        assert_eq!((cpu.core, cpu.die, cpu.socket, cpu.node), (2, 0, 1, 2));
        assert_eq!(*cpu.siblings, [4, 5]);
        assert_eq!(topology.node_of(2), None);
        let nodes = topology.nodes.iter().map(|node| (node.id, node.cpus.len(), node.has_memory()));
        assert_eq!(nodes.collect::<Vec<_>>(), [(0, 2, true), (2, 4, false), (8, 0, true)]);
        assert_eq!(topology.node(0).unwrap().memory.unwrap().available, 768 << 20);
    }

    #[test]
    fn a_shared_cache_counts_once() {
        let topology = Topology::example(&[(0, "0-1", 1), (1, "2-3", 1)]);
        let sizes = [&[0, 1][..], &[0, 3], &[9]].map(|cpus| topology.last_level_cache(cpus));
        assert_eq!(sizes, [Some(8 << 20), Some(16 << 20), None]);
    }

    #[test]
    fn the_line_size_is_the_machines_if_it_is_believable() {
        for (claims, expected) in [(["64", "128"], 128), (["256", "0"], 256), (["", "4096"], 64)] {
            let caches = tempfile::tempdir().unwrap();
            for (index, claim) in claims.iter().enumerate() {
                let cache = caches.path().join(format!("index{index}"));
                fs::create_dir(&cache).unwrap();
                fs::write(cache.join("coherency_line_size"), claim).unwrap();
            }
            assert_eq!(line_size_in(caches.path()), expected);
        }
    }

    #[test]
    fn a_kernel_without_numa_has_one_node() {
        let sysfs = tempfile::tempdir().unwrap();
        fs::create_dir_all(sysfs.path().join("devices/system/cpu")).unwrap();
        fs::write(sysfs.path().join("devices/system/cpu/online"), "0-2\n").unwrap();
        let topology = Topology::read_from(sysfs.path()).unwrap();
        assert_eq!(topology.node_of(2), Some(0));
        assert!(topology.nodes[0].has_memory());
    }
}
