//! The wait graph: each actor's waits, and whom a wait is for at a given time.

use rustc_hash::FxHashMap;

use crate::trace::schedule::{ActorId, Waker};
use crate::trace::{FIRST_TASK, Primitive, ResourceId, Task, Trace, Wait, WaitPoint};

/// A wait that times out and begins again is ended by its queue's next wake-up, if that is near.
const RENEWED_WITHIN_NS: u64 = 50_000_000;

pub struct Graph<'a> {
    pub trace: &'a Trace,
    /// In order of waking.
    pub waits: Vec<&'a Wait>,
    by_actor: FxHashMap<ActorId, Vec<&'a Wait>>,
    /// The waits that an actor of the graph ended, or may have, in order of waking.
    by_queue: FxHashMap<(ResourceId, u64), Vec<&'a Wait>>,
}

impl<'a> Graph<'a> {
    /// `actors` are those whose waits and wake-ups count as the program's own.
    pub fn new(trace: &'a Trace, actors: impl IntoIterator<Item = ActorId>) -> Self {
        let by_actor = FxHashMap::from_iter(actors.into_iter().map(|actor| (actor, Vec::new())));
        let is_ours = |wait: &&Wait| by_actor.contains_key(&wait.tid);
        let mut waits = Vec::from_iter(trace.schedule.waits.iter().filter(is_ours));
        waits.sort_by_key(|wait| wait.woken);
        let mut graph = Self { trace, waits: Vec::new(), by_actor, by_queue: FxHashMap::default() };
        for wait in &waits {
            graph.by_actor.entry(wait.tid).or_default().push(wait);
            let is_sampled = wait.tid >= FIRST_TASK && wait.waker == Waker::Unknown;
            if let Some(point) = wait.point.filter(|_| is_sampled || graph.waker(wait).is_some()) {
                graph.by_queue.entry((point.resource, point.queue)).or_default().push(wait);
            }
        }
        Self { waits, ..graph }
    }

    pub fn has(&self, actor: ActorId) -> bool {
        self.by_actor.contains_key(&actor)
    }

    pub fn task(&self, actor: ActorId) -> Option<&'a Task> {
        self.trace.tasks.get(actor.checked_sub(FIRST_TASK)? as usize)
    }

    /// How many actors this one stands for.
    pub fn weight(&self, actor: ActorId) -> f64 {
        self.task(actor).map_or(1.0, |task| task.weight.into())
    }

    pub fn pid(&self, actor: ActorId) -> u32 {
        let of_thread = || Some(self.trace.schedule.threads.get(&actor)?.pid);
        self.task(actor).map(|task| task.pid).or_else(of_thread).unwrap_or(0)
    }

    pub fn primitive(&self, wait: &Wait) -> Option<Primitive> {
        Some(self.trace.resources[wait.point?.resource].primitive)
    }

    /// The actor of the graph that ended this wait, if one did.
    pub fn waker(&self, wait: &Wait) -> Option<ActorId> {
        match wait.waker {
            Waker::Thread(actor) if self.by_actor.contains_key(&actor) => Some(actor),
            _ => None,
        }
    }

    /// In order.
    pub fn waits_of(&self, actor: ActorId) -> &[&'a Wait] {
        self.by_actor.get(&actor).map_or(&[], Vec::as_slice)
    }

    /// The wait that an actor is in at `time`, asleep or ready.
    pub fn wait_at(&self, actor: ActorId, time: u64) -> Option<&'a Wait> {
        let waits = self.waits_of(actor);
        let next = waits.get(waits.partition_point(|wait| wait.end < time))?;
        (next.start < time).then_some(next)
    }

    /// The actor that a sleeper waits for at `time`: of a lock, its holder. That is whoever wakes
    /// the queue next, since the sleeper's own waker may get the lock only much later.
    pub fn awaited(&self, wait: &Wait, time: u64) -> Option<ActorId> {
        let point = wait.point?;
        if matches!(self.primitive(wait)?, Primitive::Join | Primitive::Poll) {
            return self.waker(wait);
        }
        let next = self.next_served(point, time)?;
        self.waker(next)
            .filter(|it| *it != wait.tid && next.woken <= wait.woken + RENEWED_WITHIN_NS)
    }

    /// The wait on a queue that is the first to end from `time` on.
    pub fn next_served(&self, point: WaitPoint, time: u64) -> Option<&'a Wait> {
        let queue = self.queue(point);
        queue.get(queue.partition_point(|wait| wait.woken < time)).copied()
    }

    /// The actors that last stopped waiting on a queue before `time`, latest first. Where no wake-up
    /// is seen, a lock's holder is among these.
    pub fn served_before(&self, point: WaitPoint, time: u64) -> impl Iterator<Item = ActorId> {
        let queue = self.queue(point);
        queue[..queue.partition_point(|wait| wait.woken < time)].iter().rev().map(|wait| wait.tid)
    }

    fn queue(&self, point: WaitPoint) -> &[&'a Wait] {
        self.by_queue.get(&(point.resource, point.queue)).map_or(&[], Vec::as_slice)
    }
}
