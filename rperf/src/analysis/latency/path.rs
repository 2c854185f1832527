//! The critical path of one job: what it was waiting for at each of some instants.
//!
//! Until a request is read, it waits for the thread that will read it. From then on it is with that
//! thread, or with the one that will reply. A sleeping thread is followed to its waker, until the
//! chain ends at running code, a lock, a device, a peer, a timer or a run queue.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Activity;
use super::jobs::Job;
use super::tail::heaviest;
use crate::analysis::graph::Graph;
use crate::analysis::turns::{self, Verdict};
use crate::process::comm::comm_text;
use crate::runtimes::kernel::has_words;
use crate::schema::Kind;
use crate::text::paths::file_name;
use crate::trace::requests::Exchange;
use crate::trace::schedule::ActorId;
use crate::trace::{
    CpuState, FIRST_TASK, KernelWork, Primitive, Process, Sample, SiteId, Trace, Wait, WaitPoint,
};

const LONGEST_CHAIN: usize = 6;
/// A task's sampled wait may begin and end this far from where it is shown.
const TASK_SLACK_NS: u64 = 20_000_000;
/// Tasks are looked at about this often.
const SHORTEST_TASK_WAIT_NS: u64 = 2_000_000;
const MOST_TASK_WAITS: usize = 1024;
/// The innermost frames that tell what a wait is for.
const TELLING_FRAMES: usize = 8;

pub const COLLECTION: &str = "garbage collection";
pub const OWN_THREADS: &str = "the run queue, behind its own threads";
pub const FORK: &str = "fork";
pub const STOPPED: &str = "being stopped by a signal, a debugger or a freezer";
pub const ITS_CLIENT: &str = "its client";
pub const OTHER_REQUESTS: &str = "other requests";
/// The kind of a wait for something to happen outside, as in a long poll. It is no delay.
pub const PARKED: Kind = Kind::NoDemand;

/// What a job waited for.
#[derive(Clone, Debug)]
pub struct Root<'a> {
    pub kind: Kind,
    /// Empty for running code, which is named once all of it is known.
    pub name: Cow<'a, str>,
    pub culprit: Option<SiteId>,
    /// What the culprit itself was asleep on.
    pub waits_for: Option<&'a str>,
    pub waiter: Option<SiteId>,
    /// How long the wait, or the piece of work, lasted in all.
    pub span_ns: u64,
}

impl<'a> Root<'a> {
    fn new(kind: Kind, name: impl Into<Cow<'a, str>>, span_ns: u64) -> Self {
        Self { kind, name: name.into(), culprit: None, waits_for: None, waiter: None, span_ns }
    }

    pub fn unexplained() -> Self {
        Self::new(Kind::Unexplained, "what the trace does not show", 0)
    }
}

pub struct Paths<'a> {
    pub graph: Graph<'a>,
    /// In order.
    pub actors: Vec<ActorId>,
    trace: &'a Trace,
    activity: Activity<'a>,
    /// The thread that started most of the others.
    usual_parent: Option<ActorId>,
    verdicts: Vec<Verdict>,
    /// By process, the waits of tasks that may hold a request up, in order of their start.
    task_waits: FxHashMap<u32, Vec<&'a Wait>>,
    /// The pauses of all actors, in order of their start.
    pauses: Vec<&'a Wait>,
    /// The sites whose functions say that they take a lock, whatever that is built from.
    locking_sites: FxHashSet<SiteId>,
    /// The processes that were started in this trace, and serve no requests.
    children: FxHashMap<u32, &'a Process>,
}

impl<'a> Paths<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let threads = trace.schedule.threads.iter().filter(|(_, thread)| thread.is_target);
        let tasks = (FIRST_TASK..).take(trace.tasks.len());
        let mut actors = Vec::from_iter(threads.map(|(tid, _)| *tid).chain(tasks));
        actors.sort_unstable();
        let graph = Graph::new(trace, actors.iter().copied());
        let is_needed = |wait: &&Wait| {
            wait.tid >= FIRST_TASK || graph.primitive(wait) == Some(Primitive::Pause)
        };
        let mut waits = Vec::from_iter(graph.waits.iter().copied().filter(is_needed));
        waits.sort_by_key(|wait| wait.start);
        let mut task_waits = FxHashMap::<_, Vec<_>>::default();
        for wait in waits.iter().filter(|wait| wait.tid >= FIRST_TASK) {
            let own = task_waits.entry(graph.pid(wait.tid)).or_default();
            own.extend(wait.point.map(|_| *wait));
        }
        waits.retain(|wait| graph.primitive(wait) == Some(Primitive::Pause));
        let is_locking = |site: &SiteId| {
            trace.sites[*site].site.stack.iter().take(TELLING_FRAMES).any(|it| takes_lock(it))
        };
        let parents = actors.iter().filter_map(|actor| Some((parent(&graph, *actor)?, 1.0)));
        let activity = Activity::new(trace);
        let children =
            trace.processes.iter().filter(|it| it.parent_tid != 0 && !activity.serves(it.pid));
        Self {
            children: children.map(|it| (it.pid, it)).collect(),
            usual_parent: heaviest(parents).map(|(parent, _)| parent),
            locking_sites: (0..trace.sites.len()).filter(is_locking).collect(),
            activity,
            verdicts: turns::classify(trace),
            pauses: waits,
            graph,
            actors,
            trace,
            task_waits,
        }
    }

    pub fn is_turn(&self, wait: &Wait) -> bool {
        let is_tasks_semaphore =
            wait.tid >= FIRST_TASK && self.graph.primitive(wait) == Some(Primitive::Semaphore);
        is_tasks_semaphore
            || wait.point.is_some_and(|point| self.verdicts[point.resource].is_turn())
    }

    /// Whether a thread's time between these rests is a round of the program's own work.
    pub fn has_rounds(&self, actor: ActorId, rests: &[&&Wait]) -> bool {
        let is_pool = |wait: &&&Wait| self.graph.primitive(wait) == Some(Primitive::Pool);
        let is_runtimes =
            |it: &&Sample| matches!(it.state, CpuState::Collecting | CpuState::Compiling);
        let samples = self.activity.samples_of(actor);
        !(self.task_waits.contains_key(&self.graph.pid(actor)) && rests.iter().any(is_pool))
            && 2 * samples.iter().copied().filter(is_runtimes).count() <= samples.len()
    }

    pub fn root(&self, job: &Job, time: u64) -> Root<'a> {
        let (root, request) = (self.by_waits(job, time), &job.exchange);
        let is_open_end = matches!(root.kind, PARKED | Kind::Unexplained)
            && job.is_request
            && time >= request.read_at;
        let Some(sample) =
            is_open_end.then(|| self.activity.work_that_ends_with(request, time)).flatten()
        else {
            return root;
        };
        Root {
            culprit: Some(sample.site),
            waiter: root.waiter,
            ..Root::new(Kind::Queued, "", request.end.saturating_sub(request.read_at))
        }
    }

    fn by_waits(&self, job: &Job, time: u64) -> Root<'a> {
        let Exchange { reader, sender, read_at, .. } = job.exchange;
        if time < read_at {
            return self.follow(job, reader, time, 0);
        }
        // Many tasks wait for an event at any time, so one that fits tells less than a thread at work.
        if job.is_request
            && let Some(wait) = self.task_wait(&job.exchange, time)
            && let root = self.asleep(job, wait, time, 0)
            && !(root.kind == PARKED && self.activity.is_running(reader, time))
        {
            return root;
        }
        // A reader that goes on with this request has not handed it over yet.
        let is_with_reader = reader != sender
            && self.graph.wait_at(reader, time).is_none()
            && self.activity.is_after_read(&job.exchange, time)
            && !self.activity.is_before_reply(&job.exchange, time);
        self.follow(job, if is_with_reader { reader } else { sender }, time, 0)
    }

    /// Nothing ties a task to a connection, so this takes the wait that fits the request best.
    fn task_wait(&self, request: &Exchange, time: u64) -> Option<&'a Wait> {
        let waits = self.task_waits.get(&self.graph.pid(request.reader))?;
        let read_at = request.read_at.max(self.trace.schedule.window.start);
        (request.end.saturating_sub(read_at) >= SHORTEST_TASK_WAIT_NS).then_some(())?;
        let first = waits.partition_point(|it| it.start + TASK_SLACK_NS < read_at);
        let begun = waits[first..].iter().take(MOST_TASK_WAITS).take_while(|it| it.start <= time);
        let fits = |wait: &&&Wait| {
            let is_large = 4 * (wait.woken - wait.start) >= request.end.saturating_sub(read_at);
            (read_at..=request.end + TASK_SLACK_NS).contains(&wait.woken)
                && is_large
                && self.graph.primitive(wait) != Some(Primitive::Request)
        };
        let misfit =
            |wait: &&&Wait| wait.start.abs_diff(read_at) + wait.woken.abs_diff(request.end);
        // Once its wait for a lock is over, it has not become another task.
        let is_locked = begun.clone().filter(fits).any(|wait| self.is_turn(wait));
        let is_current = |wait: &&&Wait| wait.woken >= time && (!is_locked || self.is_turn(wait));
        // A framework's own task only waits for the handler's.
        let is_frameworks =
            |wait: &Wait| !wait.point.is_some_and(|it| self.trace.is_in_own_code(it.site));
        begun
            .filter(fits)
            .filter(is_current)
            .min_by_key(|it| (is_frameworks(it), misfit(it)))
            .copied()
    }

    fn follow(&self, job: &Job, actor: ActorId, time: u64, depth: usize) -> Root<'a> {
        if depth > LONGEST_CHAIN || self.actors.binary_search(&actor).is_err() {
            return Root::unexplained();
        }
        match self.graph.wait_at(actor, time) {
            Some(wait) if time < wait.woken => self.asleep(job, wait, time, depth),
            Some(wait) => self.ready(wait, time),
            None if time >= job.exchange.read_at || self.activity.is_running(actor, time) => {
                self.running(job, actor, time, depth)
            }
            // It does not exist yet. If its start was too quick to be seen, another's stands in.
            None => match parent(&self.graph, actor).or(self.usual_parent) {
                Some(parent) => self.follow(job, parent, time, depth + 1),
                None => Root::new(Kind::Queued, "the start of its thread or process", 0),
            },
        }
    }

    fn running(&self, job: &Job, actor: ActorId, time: u64, depth: usize) -> Root<'a> {
        let exchange = &job.exchange;
        let span_ns = match job.is_request {
            true => self.activity.time_between_requests(actor, time),
            false => exchange.duration_ns(),
        };
        let is_own = !job.is_request
            || (depth > 0 && time >= exchange.read_at && !self.activity.serves(actor))
            || (actor == exchange.reader && self.activity.is_after_read(exchange, time))
            || (actor != exchange.reader && self.activity.is_before_reply(exchange, time));
        let code = Root::new(if is_own { Kind::Work } else { Kind::Queued }, "", span_ns);
        let Some(sample) = self.activity.sample(actor, time) else { return code };
        let root = match sample.state {
            CpuState::Collecting => Root::new(Kind::Gc, COLLECTION, span_ns),
            CpuState::Spinning(lock) | CpuState::Calling(lock) if self.verdicts[lock].is_turn() => {
                let name = &self.trace.resources[lock].name;
                return Root { waiter: Some(sample.site), ..Root::new(Kind::Lock, name, 0) };
            }
            CpuState::Kernel(KernelWork::Fork) => Root::new(Kind::Kernel, FORK, span_ns),
            CpuState::Kernel(KernelWork::Sync) => Root::new(Kind::Io, "the disk", span_ns),
            _ => code,
        };
        Root { culprit: Some(sample.site), ..root }
    }

    fn ready(&self, wait: &Wait, time: u64) -> Root<'a> {
        let (span_ns, pid) = (wait.end - wait.woken, self.graph.pid(wait.tid));
        let threads = &self.trace.schedule.threads;
        let runs = self.activity.runs_in_the_way(wait, time);
        let quota = self.trace.machine.throttlings.iter().find(|quota| {
            let is_its = |tid: u32| quota.pids.contains(&self.graph.pid(tid));
            quota.pids.contains(&pid)
                && quota.periods.iter().any(|period| period.contains(&time))
                && !runs.iter().any(|run| is_its(run.tid))
        });
        let foreign = runs.iter().find(|run| !run.is_target).and_then(|run| threads.get(&run.tid));
        let root = match (quota, foreign, runs.first()) {
            (Some(quota), ..) => Root::new(Kind::Quota, &quota.cgroup, span_ns),
            _ if wait.tid >= FIRST_TASK => Root::new(Kind::Scheduling, OWN_THREADS, span_ns),
            (_, Some(thread), _) => {
                Root::new(Kind::OtherProcesses, comm_text(thread.comm), span_ns)
            }
            (_, _, Some(run)) => Root {
                culprit: self.activity.sample(run.tid, time).map(|sample| sample.site),
                ..Root::new(Kind::Scheduling, OWN_THREADS, span_ns)
            },
            _ => Root::new(Kind::Scheduling, "the wake-up latency of an idle CPU", span_ns),
        };
        Root { waiter: wait.point.map(|point| point.site), ..root }
    }

    fn asleep(&self, job: &Job, wait: &'a Wait, time: u64, depth: usize) -> Root<'a> {
        use Primitive::*;
        let Some(point) = wait.point else { return Root::unexplained() };
        let (resource, span_ns) = (&self.trace.resources[point.resource], wait.woken - wait.start);
        let here = |kind, name: Cow<'a, str>| Root {
            culprit: Some(point.site),
            waiter: Some(point.site),
            ..Root::new(kind, name, span_ns)
        };
        if self.is_turn(wait) || self.is_held_by_another_request(job, wait) {
            return self.lock(wait, time);
        }
        let call = || self.activity.call_in_progress(&job.exchange, wait, time);
        let parked = Root::new(PARKED, "an event, as in a long poll", span_ns);
        match resource.primitive {
            Pause => {
                Root { culprit: self.first_paused(wait, time), ..here(Kind::Gc, COLLECTION.into()) }
            }
            Device => here(Kind::Io, (&resource.name).into()),
            Stopped => here(Kind::Sleep, STOPPED.into()),
            // A sleep that is older than the request is not for its sake.
            Timer if depth > 0 && (wait.start..=time).contains(&job.exchange.read_at) => parked,
            // A runtime's threads sleep while another waits for events.
            Timer if time >= job.exchange.read_at || !self.runs_tasks(wait.tid) => {
                let function = self.trace.sites[point.site].site.function.as_deref();
                here(Kind::Sleep, function.unwrap_or(&resource.name).into())
            }
            Stream | Poll | Request | Pool if let Some(peer) = call() => {
                here(Kind::Io, peer.into())
            }
            // Another task made the call, as where many share one refresh of a cache.
            _ if wait.tid >= FIRST_TASK
                && let Some(peer) = self.activity.call_just_before_reply(&job.exchange, time) =>
            {
                let caller = self.ends_with(wait, time).and_then(|it| it.point).unwrap_or(point);
                Root { culprit: Some(caller.site), ..here(Kind::Io, peer.into()) }
            }
            Stream | Poll | Join if let Some((child, site)) = self.awaited_child(wait) => {
                let root = here(Kind::Io, format!("the child process {child}").into());
                Root { culprit: site.or(root.culprit), waiter: site.or(root.waiter), ..root }
            }
            _ if let Some(waker) = self.waker_at_work(wait, time) => {
                let root = self.follow(job, waker, time, depth + 1);
                Root { waiter: Some(point.site), ..root }
            }
            Stream | Room => here(Kind::Io, (&resource.name).into()),
            _ if time < job.exchange.read_at => Root::unexplained(),
            // It waits for other tasks' work, and not for an event.
            Join | Barrier if wait.tid >= FIRST_TASK => {
                here(Kind::Unexplained, (&resource.name).into())
            }
            // An idle thread does not tell what a task waits for.
            _ if wait.tid < FIRST_TASK && self.runs_tasks(wait.tid) => Root::unexplained(),
            Signal | Semaphore | Barrier | Join if depth > 0 => Root::unexplained(),
            _ => parked,
        }
    }

    /// No wake-up of a task is seen. This is the wait in the program's own code, for something
    /// outside, that `wait` ends with.
    fn ends_with(&self, wait: &Wait, time: u64) -> Option<&'a Wait> {
        use Primitive::{Poll, Signal, Stream, Timer};
        let waits = self.task_waits.get(&self.graph.pid(wait.tid))?;
        let fits = |other: &&&Wait| {
            let is_elsewhere = |it: WaitPoint| {
                Some(it.resource) != wait.point.map(|it| it.resource)
                    && self.trace.is_in_own_code(it.site)
            };
            other.woken >= time
                && other.woken.abs_diff(wait.woken) <= TASK_SLACK_NS
                && matches!(self.graph.primitive(other), Some(Poll | Signal | Stream | Timer))
                && other.point.is_some_and(is_elsewhere)
        };
        let begun = waits[..waits.partition_point(|it| it.start <= time)]
            .iter()
            .rev()
            .take(MOST_TASK_WAITS);
        begun.filter(fits).min_by_key(|other| other.woken.abs_diff(wait.woken)).copied()
    }

    /// The program that the sleeper started and is woken by, and the sleeper's own code that did so.
    fn awaited_child(&self, wait: &Wait) -> Option<(&'a str, Option<SiteId>)> {
        let child = self.graph.pid(self.graph.waker(wait)?);
        let process = self
            .children
            .get(&child)
            .filter(|it| self.graph.pid(it.parent_tid) == self.graph.pid(wait.tid))?;
        let (born, own) = (process.start, self.graph.waits_of(wait.tid));
        let since = own[own.partition_point(|it| it.start < born)..]
            .iter()
            .take_while(|it| it.start <= wait.start);
        let slept_at = since.take(LONGEST_CHAIN).filter_map(|it| it.point).map(|it| it.site);
        let mut sites = slept_at.chain(self.activity.sample(wait.tid, born).map(|it| it.site));
        Some((file_name(process.command.first()?), sites.find(|it| self.trace.is_in_own_code(*it))))
    }

    fn runs_tasks(&self, actor: ActorId) -> bool {
        self.task_waits.contains_key(&self.graph.pid(actor))
    }

    /// A client that sends the next request is not what a server waits for.
    fn waker_at_work(&self, wait: &Wait, time: u64) -> Option<ActorId> {
        let is_by_client = |waker: &ActorId| match self.graph.primitive(wait) {
            Some(Primitive::Request) => true,
            Some(Primitive::Poll) => self.activity.only_calls(*waker),
            _ => false,
        };
        let waker = self.graph.awaited(wait, time).or_else(|| self.graph.waker(wait));
        waker.filter(|waker| !is_by_client(waker))
    }

    /// Databases build their locks from a condition variable or a semaphore for each waiter. Such a
    /// wait comes in the middle of a request, and another connection's thread ends it.
    fn is_held_by_another_request(&self, job: &Job, wait: &Wait) -> bool {
        let is_signal =
            matches!(self.graph.primitive(wait), Some(Primitive::Signal | Primitive::Semaphore));
        let is_by_server = self.graph.waker(wait).is_some_and(|waker| {
            let is_idle = |own: &Wait| self.graph.primitive(own) == Some(Primitive::Request);
            // One that was waiting for its client may have brought what a long poll was for.
            self.activity.serves(waker)
                && !self.graph.wait_at(waker, wait.start.midpoint(wait.woken)).is_some_and(is_idle)
        });
        is_signal
            && wait.tid == job.exchange.reader
            && wait.woken > job.exchange.read_at
            && wait.end <= job.exchange.end
            && (is_by_server || wait.point.is_some_and(|it| self.locking_sites.contains(&it.site)))
    }

    fn lock(&self, wait: &'a Wait, time: u64) -> Root<'a> {
        let Some(point) = wait.point else { return Root::unexplained() };
        let (name, span_ns) = (&self.trace.resources[point.resource].name, wait.woken - wait.start);
        let mut root = Root { waiter: Some(point.site), ..Root::new(Kind::Lock, name, span_ns) };
        root.culprit = wait.woken_from;
        let mut awaited = wait;
        for _ in 0..LONGEST_CHAIN {
            let of_task = || {
                self.ends_with(awaited, time).filter(|_| awaited.tid >= FIRST_TASK).map(|it| it.tid)
            };
            let Some(holder) = self.graph.awaited(awaited, time).or_else(of_task) else { break };
            let Some(own) = self.graph.wait_at(holder, time) else {
                let sample = self.activity.sample(holder, time);
                if sample.is_some_and(|it| it.state == CpuState::Collecting) {
                    (root.kind, root.name) = (Kind::Gc, COLLECTION.into());
                }
                root.culprit = sample.map(|it| it.site).or(root.culprit);
                root.waits_for = None;
                break;
            };
            match own.point.filter(|_| time < own.woken) {
                // The lock is not to blame for a holder that has no CPU.
                None if 2 * (own.end - own.woken) >= span_ns => {
                    return Root { waiter: root.waiter, ..self.ready(own, time) };
                }
                None => root.culprit = self.activity.sample(holder, own.end).map(|it| it.site),
                Some(_) if self.graph.primitive(own) == Some(Primitive::Pause) => {
                    (root.kind, root.name) = (Kind::Gc, COLLECTION.into());
                    root.culprit = self.first_paused(own, time);
                }
                Some(point) => {
                    let resource = &self.trace.resources[point.resource];
                    root.culprit = Some(point.site);
                    root.waits_for = Some(match resource.primitive {
                        Primitive::Timer => "a timer",
                        Primitive::Request | Primitive::Poll
                            if self.activity.only_serves(holder) =>
                        {
                            ITS_CLIENT
                        }
                        _ => &resource.name,
                    });
                }
            }
            if !self.is_turn(own) || time >= own.woken {
                break;
            }
            awaited = own;
        }
        root
    }

    /// The thread that asks for a collection is the first to wait for it.
    fn first_paused(&self, wait: &Wait, time: u64) -> Option<SiteId> {
        let begun = &self.pauses[..self.pauses.partition_point(|it| it.start <= wait.start)];
        let same = begun
            .iter()
            .rev()
            .take(MOST_TASK_WAITS)
            .filter(|it| it.woken > time && self.graph.pid(it.tid) == self.graph.pid(wait.tid));
        Some(same.min_by_key(|it| it.start)?.point?.site)
    }
}

/// A new thread's first wait is for a CPU, and has its parent for a waker.
fn parent(graph: &Graph, actor: ActorId) -> Option<ActorId> {
    graph.waker(graph.waits_of(actor).first().filter(|wait| wait.point.is_none())?)
}

/// Such as `MDL_context::acquire_lock` or `LockAcquire`, and not `blocking_read` or `unlock`.
fn takes_lock(function: &str) -> bool {
    let name = function.rsplit([':', '.']).next().unwrap_or(function);
    has_words(name, "lock") || name.starts_with("Lock") || name.ends_with("Lock")
}
