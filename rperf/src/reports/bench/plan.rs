//! From what was asked to what will run: defaults filled in, and all of it checked against the
//! machine before anything is allocated.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};

use super::bindings::{Bindings, MOST_THREADS};
use super::loops::{Access, Kernel, Stores};
use super::machine::Machine;
use super::memory::{MIB, Pages, size};
use super::report::Workload;
use super::sweep::Order;
use crate::exit::bail_usage;
use crate::kernel::id_list::IdList;

const DEFAULT_TIME: Duration = Duration::from_secs(5);
/// A generous share of stacks and page tables.
const THREAD_OVERHEAD: u64 = 128 << 10;
const PROCESS_OVERHEAD: u64 = MIB;

/// `None` leaves a choice to rperf. Sizes are in bytes.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub processes: Option<usize>,
    pub threads: Option<usize>,
    pub global: Option<u64>,
    pub process: Option<u64>,
    pub locked: u64,
    pub thread: Option<u64>,
    pub loops: Option<u64>,
    /// Zero is no limit.
    pub time: Option<Duration>,
    pub sleep: Duration,
    pub access: Access,
    pub backwards: Option<bool>,
    pub random_walk: Option<bool>,
    pub kernel: Option<Kernel>,
    pub stores: Option<Stores>,
    /// Huge pages above zero, none below, and the system's choice at zero.
    pub thp: Option<i32>,
    pub init_zero: bool,
    pub init_on_first_node: bool,
    pub perturb_every: Option<Duration>,
    pub cpus: Bindings,
    pub nodes: Bindings,
    pub show_convergence: bool,
    pub stop_at_convergence: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Binding {
    pub cpus: Option<IdList>,
    pub node: Option<u32>,
}

pub struct Plan {
    pub request: Request,
    pub workload: Workload,
    pub time: Option<Duration>,
    /// One for each thread, process by process.
    pub places: Vec<Binding>,
    /// Where all memory is first written, if not by those who use it.
    pub init_place: Option<Binding>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn new(mut request: Request, machine: &Machine) -> Result<Self> {
        request.cpus.0.iter().cloned().flatten().try_for_each(|cpu| machine.check_cpu(cpu))?;
        request.nodes.0.iter().try_for_each(|node| machine.check_node(node.start))?;
        let has_size = request.global.or(request.process).or(request.thread).is_some();
        if !has_size && request.processes.or(request.threads).is_none() {
            request.fill_the_machine(machine);
        }
        let (processes, threads) = (request.processes.unwrap_or(1), request.threads.unwrap_or(1));
        if processes.saturating_mul(threads) > MOST_THREADS {
            bail_usage!("-p times -t may be at most {MOST_THREADS}");
        }
        let place = |task: usize| Binding {
            cpus: request.cpus.0.get(task).map(|cpus| cpus.clone().collect()),
            node: request.nodes.0.get(task).map(|node| node.start),
        };
        let places: Vec<_> = (0..processes * threads).map(place).collect();
        let init_place = request.init_on_first_node.then(|| first_node(machine));
        let cpus =
            places.iter().flat_map(|place| place.cpus.as_ref().unwrap_or(&machine.cpus).iter());
        let cpus: IdList = cpus.copied().collect();
        if !has_size {
            let nodes = init_place.iter().chain(&places).map(|place| place.node);
            let nodes: std::collections::BTreeSet<_> = nodes.collect();
            let total = nodes.iter().map(|node| machine.beyond_cache(&cpus, *node)).min();
            request.thread = Some((total.unwrap_or(0) / places.len() as u64 / MIB).max(1) * MIB);
        }
        let cache_bytes = machine.topology.last_level_cache(&cpus);
        let mut plan = Self {
            workload: request.workload((processes, threads), !has_size, cache_bytes)?,
            time: Some(request.time.unwrap_or(DEFAULT_TIME)).filter(|time| !time.is_zero()),
            places,
            init_place,
            warnings: Vec::new(),
            request,
        };
        plan.check_room(machine)?;
        plan.warn(machine);
        Ok(plan)
    }

    /// Global and process memory lie where their first thread's does.
    fn check_room(&self, machine: &Machine) -> Result<()> {
        let work = &self.workload;
        let mut by_node = BTreeMap::<Option<u32>, u64>::new();
        for (task, place) in self.places.iter().enumerate() {
            let sizes = [
                (true, work.thread_bytes + THREAD_OVERHEAD),
                (task % work.threads == 0, work.process_bytes + PROCESS_OVERHEAD),
                (task == 0, work.global_bytes),
            ];
            let total = by_node.entry(self.init_place.as_ref().unwrap_or(place).node).or_default();
            let sizes = sizes.iter().filter(|(applies, _)| *applies);
            *total = sizes.fold(*total, |total, (_, bytes)| total.saturating_add(*bytes));
        }
        machine.check_room(None, by_node.values().fold(0, |a, b| b.saturating_add(a)))?;
        by_node.into_iter().try_for_each(|(node, bytes)| machine.check_room(node, bytes))
    }

    fn warn(&mut self, machine: &Machine) {
        let tasks = self.places.len();
        for (flag, list) in [("-C", &self.request.cpus), ("-M", &self.request.nodes)] {
            let (listed, what) = (list.0.len(), format!("{flag} has an entry for each thread"));
            if listed > tasks {
                self.warnings.push(format!("{what}, so only {tasks} of its {listed} are used"));
            } else if (1..tasks).contains(&listed) {
                let unbound = tasks - listed;
                self.warnings.push(format!(
                    "{what}, so {unbound} of {tasks} are unbound; 0x{tasks} binds them all to 0"
                ));
            }
        }
        if self.workload.pages == Pages::Huge && !machine.has_huge_pages {
            let warning = "transparent huge pages are off, so TLB misses may lower the figures";
            self.warnings.push(warning.into());
        } else if self.workload.pages == Pages::Huge
            && self.workload.global_bytes > 0
            && !machine.has_shared_huge_pages
        {
            let warning = "-G memory has small pages, so TLB misses may lower the figures; write `advise` to \
                /sys/kernel/mm/transparent_hugepage/shmem_enabled";
            self.warnings.push(warning.into());
        }
    }
}

impl Request {
    /// A thread for each entry of the lists, or else for each CPU that the cgroup's quota pays for.
    fn fill_the_machine(&mut self, machine: &Machine) {
        let listed = self.cpus.0.len().max(self.nodes.0.len());
        let cpus = machine.cpus.len();
        let threads = if listed > 0 { listed } else { machine.parallelism.min(cpus) };
        let moves =
            self.show_convergence || self.stop_at_convergence || self.perturb_every.is_some();
        if listed == 0 && threads == cpus && !moves {
            self.cpus = Bindings::each(&machine.cpus);
        }
        self.threads = Some(threads);
    }

    fn workload(
        &self,
        (processes, threads): (usize, usize),
        size_picked: bool,
        cache_bytes: Option<u64>,
    ) -> Result<Workload> {
        let kernel = self.kernel.or(Kernel::available().next()).unwrap_or(Kernel::Portable);
        if !kernel.is_available() {
            let others: Vec<_> = Kernel::available().map(Kernel::name).collect();
            bail!("this CPU cannot run {}; choose from {}", kernel.name(), others.join(", "));
        }
        // Figures compare with perf's only under perf's defaults.
        let like_perf = kernel == Kernel::Scalar;
        let global_bytes = self.global.unwrap_or(if like_perf { MIB } else { 0 });
        let (process_bytes, thread_bytes) = (self.process.unwrap_or(0), self.thread.unwrap_or(0));
        if [global_bytes, process_bytes, thread_bytes] == [0; 3] {
            bail_usage!("there is no memory to work on; give -G, -P or -T a size above zero");
        }
        if self.locked > process_bytes {
            bail_usage!(
                "-L is a part of the process's memory; add -P with {} or more",
                size(self.locked)
            );
        }
        let chooses_stores =
            kernel.is_vector() && matches!(self.access, Access::Write | Access::Zero);
        if self.stores.is_some() && !chooses_stores {
            bail_usage!("--stores needs a vector loop that only writes: -W or -Z");
        }
        Ok(Workload {
            processes,
            threads,
            global_bytes,
            process_bytes,
            locked_bytes: self.locked,
            thread_bytes,
            size_picked,
            cache_bytes,
            access: self.access,
            order: match (
                self.random_walk.unwrap_or(like_perf),
                self.backwards.unwrap_or(like_perf),
            ) {
                (true, _) => Order::Random,
                (false, true) => Order::Alternating,
                (false, false) => Order::Forwards,
            },
            kernel,
            stores: self.stores.or((!chooses_stores).then_some(Stores::Cached)),
            pages: match self.thp.unwrap_or(if like_perf { 0 } else { 1 }) {
                1.. => Pages::Huge,
                0 => Pages::System,
                _ => Pages::Small,
            },
        })
    }
}

/// Node 0 where it can be used, or else the first that can.
fn first_node(machine: &Machine) -> Binding {
    let node = machine.memory_nodes.first().copied();
    let cpus = machine.cpu_nodes().into_iter().find(|(id, _)| Some(*id) == node);
    Binding { cpus: cpus.map(|(_, cpus)| cpus), node }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Machine {
        Machine::example(&[(0, "0-1", 4096), (2, "4-5", 0), (8, "", 1024)])
    }

    fn refusal(machine: &Machine, cpus: &[u32], nodes: &[u32], mib: u64) -> String {
        let (cpus, nodes) = (Bindings::each(cpus), Bindings::each(nodes));
        let request = Request { cpus, nodes, thread: Some(mib * MIB), ..Request::default() };
        Plan::new(request, machine).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn the_default_fills_each_cpu_and_exceeds_the_caches() {
        let plan = Plan::new(Request::default(), &machine()).unwrap();
        let cpus: Vec<_> =
            plan.places.iter().map(|place| place.cpus.as_ref().unwrap()[0]).collect();
        assert_eq!(cpus, [0, 1, 4, 5]);
        assert_eq!(
            (plan.workload.thread_bytes, plan.workload.cache_bytes),
            (64 * MIB, Some(16 * MIB))
        );
    }

    #[test]
    fn what_is_not_there_is_refused_with_what_is() {
        let mut machine = machine();
        assert_eq!(refusal(&machine, &[5], &[8], 512), "");
        assert_eq!(
            refusal(&machine, &[2], &[], 1),
            "CPU 2 is offline or not there; choose from 0-1,4-5"
        );
        assert_eq!(refusal(&machine, &[], &[2], 1), "node 2 has no memory; choose from 0,8");
        assert!(refusal(&machine, &[], &[1], 1).starts_with("node 1 is offline"));
        assert!(refusal(&machine, &[], &[8], 800).contains("on node 8, but only 744 MiB"));
        (machine.cpuset, machine.memory_nodes) =
            ([0].into_iter().collect(), [8].into_iter().collect());
        assert!(refusal(&machine, &[1], &[], 1).contains("outside this process's cpuset"));
        assert!(refusal(&machine, &[], &[], 800).contains("free on the cpuset's nodes"));
    }
}
