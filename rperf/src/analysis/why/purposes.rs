//! What each wait is for, going by what ended it, and whether its actor could have used a core.

use rustc_hash::{FxHashMap, FxHashSet};

use super::cpu_use::{CpuUse, Use};
use super::ledger::{Account, Source};
use super::peers::Calls;
use crate::analysis::graph::Graph;
use crate::analysis::turns::{self, Verdict};
use crate::trace::schedule::{ActorId, Waker};
use crate::trace::{
    FIRST_TASK, FunctionId, Primitive, RUNTIME_POOL, ResourceId, SiteId, Trace, Wait,
};

/// Threads that do less of the subject's work than this are housekeeping.
const LEAST_SHARE_OF_WORK: f64 = 0.02;
/// Unless they use this much of a core, as those may that queue on a large machine.
const ENOUGH_CORES: f64 = 0.25;
/// Beside a listening socket, so are those that use less of one core than this.
const LEAST_CORES_IN_A_SERVER: f64 = 0.03;
/// And so are those that run by a timer and do less of the work than this, as a monitor does.
const LEAST_SHARE_BY_TIMER: f64 = 0.25;
/// With fewer, a long wait on a condition variable is a join, and no place in a long queue.
const MANY_HAND_OFFS: usize = 20;
const SYNC_CALLS: [&str; 5] = ["fsync", "fdatasync", "sync_file_range", "msync", "vfs_fsync_range"];

/// What is known of a resource from all the waits on it.
#[derive(Default)]
pub struct Usage {
    /// Those that sleep or spin on it.
    pub waiters: FxHashSet<ActorId>,
    /// Whether they do a real part of the work.
    has_workers: bool,
    /// Whether the subject's actors end more than a stray wait. If not, timeouts are what it is for.
    is_signalled: bool,
    hand_offs: usize,
}

pub struct Purposes<'a> {
    pub graph: &'a Graph<'a>,
    /// By resource.
    pub usage: Vec<Usage>,
    pub verdicts: &'a [Verdict],
    calls: Calls<'a>,
    syncing_sites: FxHashSet<SiteId>,
    with_tasks: FxHashSet<u32>,
    /// The sleeps of threads that run by a timer and do little, though workers call the same function.
    housekeeping: FxHashSet<SiteId>,
    /// Requests may come in by a wait on several files.
    may_serve: bool,
}

impl<'a> Purposes<'a> {
    pub fn new(graph: &'a Graph<'a>, cpu: &CpuUse, verdicts: &'a [turns::Verdict]) -> Self {
        let trace = graph.trace;
        let mut usage = Vec::from_iter(trace.resources.iter().map(|_| Usage::default()));
        let mut waited_ns = vec![[0; 2]; usage.len()];
        let mut jobs = vec![FxHashSet::<FunctionId>::default(); usage.len()];
        for (wait, point) in graph.waits.iter().filter_map(|wait| Some((wait, wait.point?))) {
            usage[point.resource].waiters.insert(wait.tid);
            usage[point.resource].hand_offs += usize::from(graph.waker(wait).is_some());
            waited_ns[point.resource][usize::from(graph.waker(wait).is_some())] +=
                wait.woken - wait.start;
            if wait.tid >= FIRST_TASK {
                jobs[point.resource]
                    .extend(trace.sites[point.site].path.last().map(|it| it.function));
            }
        }
        let (mut by_actor, mut by_job) = (FxHashMap::default(), FxHashMap::default());
        for (sample, used) in &cpu.all {
            match used {
                Use::Spinning(Some(id)) => drop(usage[*id].waiters.insert(sample.tid)),
                Use::Compiling | Use::Wasted(Account::Collection) => {}
                _ => {
                    *by_actor.entry(sample.tid).or_insert(0.0) += cpu.each_ns;
                    let path = trace.path(sample).iter().map(|call| call.function);
                    FxHashSet::from_iter(path)
                        .into_iter()
                        .for_each(|it| *by_job.entry(it).or_insert(0.0) += cpu.each_ns);
                }
            }
        }
        // Too little for samples to show, or only in the kernel where those have no stacks.
        if cpu.all.len() < 100 || !trace.has_stacks {
            let threads = trace.schedule.threads.iter().filter(|(tid, _)| graph.has(**tid));
            by_actor = threads.map(|(tid, thread)| (*tid, thread.cpu_ns as f64)).collect();
        }
        let (all, duration) = (by_actor.values().sum::<f64>(), trace.duration_ns() as f64);
        let listens = !trace.requests.listeners.is_empty();
        let least = (LEAST_SHARE_OF_WORK * all).min(ENOUGH_CORES * duration);
        let least = least.max(if listens { LEAST_CORES_IN_A_SERVER * duration } else { 0.0 });
        for (id, usage) in usage.iter_mut().enumerate() {
            let [alone, signalled] = waited_ns[id];
            usage.is_signalled = 100 * signalled > alone;
            let is_timed = match trace.resources[id].primitive {
                Primitive::Timer => true,
                Primitive::Signal | Primitive::Semaphore => !usage.is_signalled,
                _ => false,
            };
            let of_threads = usage.waiters.iter().filter_map(|it| by_actor.get(it)).sum::<f64>();
            let of_tasks = jobs[id].iter().filter_map(|it| by_job.get(it)).sum::<f64>();
            usage.has_workers = of_threads + of_tasks
                >= least.max(if is_timed { LEAST_SHARE_BY_TIMER * all } else { 0.0 });
        }
        let mut sleepers = FxHashMap::<SiteId, FxHashSet<ActorId>>::default();
        for wait in graph
            .waits
            .iter()
            .filter(|it| it.tid < FIRST_TASK && graph.primitive(it) == Some(Primitive::Timer))
        {
            wait.point
                .into_iter()
                .for_each(|it| _ = sleepers.entry(it.site).or_default().insert(wait.tid));
        }
        sleepers
            .retain(|_, tids| tids.iter().filter_map(|it| by_actor.get(it)).sum::<f64>() < least);
        Self {
            housekeeping: sleepers.into_keys().collect(),
            graph,
            usage,
            verdicts,
            calls: Calls::new(graph),
            syncing_sites: (0..trace.sites.len()).filter(|site| is_sync(trace, *site)).collect(),
            with_tasks: trace.tasks.iter().map(|task| task.pid).collect(),
            may_serve: listens || !trace.requests.is_observed,
        }
    }

    pub fn is_turn(&self, id: ResourceId) -> bool {
        self.verdicts[id].is_turn()
    }

    pub fn is_sync(&self, site: SiteId) -> bool {
        self.syncing_sites.contains(&site)
    }

    /// What a sleep is for, by itself. `None` for a join, or for an actor that is merely parked.
    pub fn of(&self, wait: &Wait) -> Option<Account> {
        use Primitive::*;
        let (graph, point) = (self.graph, wait.point?);
        let (id, primitive) = (point.resource, graph.primitive(wait)?);
        let among_actors = if self.is_turn(id) { Account::Turn(id) } else { Account::Running };
        let (is_task, is_signalled) = (wait.tid >= FIRST_TASK, self.usage[id].is_signalled);
        Some(match (primitive, wait.waker) {
            (Stopped, _) => Account::Stopped,
            (Pause, _) => Account::Collection,
            _ if self.is_sync(point.site) => Account::Io(Source::Disk),
            (Lock, _) => Account::Turn(id),
            // Its tasks say what there is to do, and the runtime's own threads only serve those.
            (Timer | Pool, _)
                if !is_task
                    && self.with_tasks.contains(&graph.pid(wait.tid))
                    && (primitive == Pool || graph.trace.sites[point.site].path.is_empty()) =>
            {
                return None;
            }
            (Timer, _) => Account::Sleep(id),
            (Signal, Waker::Timer) if graph.trace.polling_sites.contains(&point.site) => {
                Account::Sleep(id)
            }
            (Join, _) => return None,
            (Pool, _) if graph.trace.resources[id].type_name == RUNTIME_POOL => return None,
            (_, Waker::Disk) => Account::Io(Source::Disk),
            (Device, _) if graph.trace.resources[id].type_name == "disk" => {
                Account::Io(Source::Disk)
            }
            (Device, _) => Account::Io(Source::Other(id)),
            (Semaphore, _) if is_task => Account::Turn(id),
            (Signal, _) if is_task && let Some(peer) = self.calls.peer_of_future(wait) => {
                Account::Io(Source::Peer(peer))
            }
            (Signal | Room | Barrier, _) if is_task => among_actors,

            _ if graph.waker(wait).is_some() => among_actors,
            (Request, _) => Account::NoDemand,
            (Stream | Poll, _) if let Some(peer) = self.calls.awaited_peer(wait, primitive) => {
                Account::Io(Source::Peer(peer))
            }
            (Poll, _) if self.may_serve => Account::NoDemand,
            (_, Waker::Thread(tid)) => Account::Io(Source::Process(tid)),
            (_, Waker::Network) => Account::Io(Source::Other(id)),
            _ if is_signalled => among_actors,
            (Stream | Room, _) => Account::Io(Source::Other(id)),
            (Pool, _) | (_, Waker::Nobody) => return None,
            _ => Account::Sleep(id),
        })
    }

    /// Whether a sleeper could use an idle core if it did not have to wait. One that sleeps through
    /// much of the run, as a main thread does until the end, is like one that joins.
    pub fn claims_a_core(&self, wait: &Wait) -> bool {
        let (Some(point), Some(account)) = (wait.point, self.of(wait)) else { return false };
        let is_brief = 4 * (wait.woken - wait.start) < self.graph.trace.duration_ns();
        let has_workers =
            self.usage[point.resource].has_workers && !self.housekeeping.contains(&point.site);
        match account {
            Account::Stopped => true,
            Account::Turn(id) => {
                is_brief
                    || wait.tid >= FIRST_TASK
                    || self.graph.primitive(wait) == Some(Primitive::Lock)
                    || self.usage[id].hand_offs >= MANY_HAND_OFFS
            }
            // It has something to hand on.
            _ if self.graph.primitive(wait) == Some(Primitive::Room) => true,
            Account::NoDemand | Account::Collection => has_workers,
            Account::Io(_) => has_workers && (is_brief || wait.waker != Waker::Nobody),
            _ => has_workers && is_brief,
        }
    }
}

fn is_sync(trace: &Trace, site: SiteId) -> bool {
    let is_call = |function: &String| {
        SYNC_CALLS.contains(&function.trim_start_matches("__GI_").trim_start_matches('_'))
    };
    trace.sites[site].site.stack.iter().any(is_call)
}
