//! Fills the evidence for each resource from a trace's waits and wakers.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::evidence::{Evidence, Wake, WakeKind};
use super::from_samples::Samples;
use super::rules::{Kind, Verdict};
use crate::analysis::locks::{Release, complete_window, releases};
use crate::runtimes::native::words::Words;
use crate::trace::{Handoff, Primitive, ResourceId, SiteId, Trace, Wait};

/// Wake-ups that follow each other this closely come from one call.
const ONE_CALL_NS: u64 = 100_000;
/// The calls in which a leader waits for the events of all.
const AWAITING_EVENTS: [&str; 4] = ["epoll", "accept", "accept4", "io uring enter"];
const WAKING_ALL: [&str; 2] = ["broadcast", "notify all"];
/// Of more waits on one resource, a stretch from the middle tells enough.
const MOST_JUDGED: usize = 1 << 18;
/// A stack is in a call if that is among so many of its innermost functions.
const NEAR_LEAF: usize = 5;

/// The verdict on each resource, by its id.
pub fn classify(trace: &Trace) -> Vec<Verdict> {
    let mut by_resource = vec![Vec::new(); trace.resources.len()];
    let mut by_actor = FxHashMap::<u32, Vec<&Wait>>::default();
    for (wait, point) in trace.schedule.waits.iter().filter_map(|it| Some((it, it.point?))) {
        by_resource[point.resource].push(wait);
        let primitive = trace.resources[point.resource].primitive;
        if !matches!(primitive, Primitive::Lock | Primitive::Timer | Primitive::Device) {
            by_actor.entry(wait.tid).or_default().push(wait);
        }
    }
    by_actor.values_mut().for_each(|waits| waits.sort_by_key(|wait| wait.woken));
    let handoffs = trace.handoffs.iter().copied().collect();
    let [awaiting_events, waking_all] =
        [&AWAITING_EVENTS[..], &WAKING_ALL].map(|calls| sites_in(trace, calls));
    let samples = Samples::new(trace);
    let history = History { trace, by_actor, handoffs, samples, awaiting_events, waking_all };
    let verdict = |(id, waits): (ResourceId, &Vec<&Wait>)| match trace.resources[id].primitive {
        Primitive::Lock => Verdict::by_type(Kind::Turns),
        // Waits whose stacks were never sampled share only a leaf, and may be for many things.
        Primitive::Signal if is_leaf_alone(trace, waits) => Verdict::UNKNOWN,
        Primitive::Semaphore | Primitive::Signal | Primitive::Stream => {
            let left_out = waits.len().saturating_sub(MOST_JUDGED);
            history.judge(id, &waits[left_out / 2..][..waits.len() - left_out])
        }
        _ => Verdict::by_type(Kind::Idle),
    };
    by_resource.iter().enumerate().map(verdict).collect()
}

/// Of several futexes, a few may have had a stack by chance, which tells nothing of the others.
fn is_leaf_alone(trace: &Trace, waits: &[&Wait]) -> bool {
    let points = || waits.iter().filter_map(|wait| wait.point);
    let Some(first) = points().next() else { return false };
    if !trace.has_stacks || trace.resources[first.resource].type_name != "unclassified" {
        return false;
    }
    let with_stack = points().filter(|it| trace.sites[it.site].site.stack.len() >= 2).count();
    let is_scattered = points().any(|it| it.queue != first.queue);
    with_stack == 0 || (is_scattered && 2 * with_stack < waits.len())
}

struct History<'a> {
    trace: &'a Trace,
    /// Each actor's sleeps for anything but a plain lock, a timer or a device, in order.
    by_actor: FxHashMap<u32, Vec<&'a Wait>>,
    handoffs: FxHashMap<(SiteId, SiteId), Handoff>,
    samples: Samples<'a>,
    awaiting_events: FxHashSet<SiteId>,
    waking_all: FxHashSet<SiteId>,
}

impl<'a> History<'a> {
    /// One condition variable may serve several conditions, which their functions tell apart. The
    /// one with most waiting decides.
    fn judge(&self, resource: ResourceId, waits: &[&'a Wait]) -> Verdict {
        let is_condvar = self.trace.resources[resource].type_name == "condvar";
        let mut conditions = BTreeMap::<_, Vec<&Wait>>::new();
        for wait in waits {
            conditions.entry(self.function(wait).filter(|_| is_condvar)).or_default().push(wait);
        }
        let waited = |waits: &Vec<&Wait>| waits.iter().map(|it| it.woken - it.start).sum::<u64>();
        let waits = conditions.into_values().max_by_key(waited).unwrap_or_default();

        let mut queues = BTreeMap::<_, Vec<&Wait>>::new();
        waits.iter().for_each(|it| queues.entry(it.point.map(|it| it.queue)).or_default().push(it));
        let mut evidence = Evidence::default();
        evidence.is_scattered = queues.len() > 1;
        for wait in waits.iter().filter(|wait| self.is_known(wait)) {
            let (ns, before) = (wait.woken - wait.start, self.last_sleep(wait.tid, wait.start));
            let before = before.filter(|before| self.is_alike(before, wait));
            let awake_ns = before.map_or(u64::MAX, |it| wait.start.saturating_sub(it.end));
            evidence.add_wait(wait.tid, 0, ns, ns, awake_ns);
        }
        let queues = Vec::from_iter(queues.values().map(|waits| releases(waits)));
        let one_call = |a: &Release, b: &Release| {
            a.waker == b.waker
                && b.wait.woken - a.wait.woken < ONE_CALL_NS
                && b.wait.start < a.wait.woken
        };
        for call in queues.iter().flat_map(|queue| queue.chunk_by(one_call)) {
            self.add_call(call, &mut evidence);
        }
        evidence.awaited_code =
            self.samples.awaited_code(resource, &waits, queues.iter().flatten());
        evidence.verdict()
    }

    /// `call` has the wake-ups that one system call made.
    fn add_call(&self, call: &[Release], evidence: &mut Evidence) {
        let Release { wait, waker, waiters, caused_ns } = call[0];
        let Some(window) = complete_window(self.trace, wait.woken) else { return };
        let known_since = self.trace.schedule.complete[window].start;
        let each_ns = caused_ns / waiters.max(1);
        let awake_ns = match self.last_sleep(waker, wait.woken) {
            // A holder may wait for other things meanwhile.
            Some(own) if !self.is_alike(own, wait) => u64::MAX,
            own => wait.woken.saturating_sub(own.map_or(0, |it| it.woken).max(known_since)),
        };
        let sites = wait.point.map(|point| point.site).zip(wait.woken_from);
        let wakes_all =
            call.len() > 1 || wait.woken_from.is_some_and(|site| self.waking_all.contains(&site));
        // Where the code is not known, one that wakes all is taken to be a barrier's.
        let handoff = sites.and_then(|sites| self.handoffs.get(&sites)).copied();
        let kind = WakeKind::of(handoff.unwrap_or(Handoff::InOneFunction), wakes_all);
        let weight_ns = caused_ns;
        evidence.add_wake(&Wake { waker, waiter: wait.tid, weight_ns, each_ns, awake_ns, kind });
        evidence.add_look(self.awaits_events(waker, wait.woken - each_ns / 2));
    }

    fn is_alike(&self, one: &Wait, other: &Wait) -> bool {
        let resource = |wait: &Wait| wait.point.map(|point| point.resource);
        resource(one) == resource(other) && self.function(one) == self.function(other)
    }

    fn is_known(&self, wait: &Wait) -> bool {
        complete_window(self.trace, wait.woken).is_some()
    }

    fn function(&self, wait: &Wait) -> Option<&'a str> {
        self.trace.sites[wait.point?.site].site.function.as_deref()
    }

    fn last_sleep(&self, actor: u32, time: u64) -> Option<&'a Wait> {
        let sleeps = self.by_actor.get(&actor)?;
        sleeps[..sleeps.partition_point(|sleep| sleep.woken <= time)].last().copied()
    }

    fn awaits_events(&self, actor: u32, time: u64) -> bool {
        let sleeps = self.by_actor.get(&actor).map_or(&[][..], Vec::as_slice);
        let sleep = sleeps.get(sleeps.partition_point(|sleep| sleep.woken <= time));
        let point = sleep.filter(|sleep| sleep.start <= time).and_then(|sleep| sleep.point);
        point.is_some_and(|point| self.awaiting_events.contains(&point.site))
    }
}

fn sites_in(trace: &Trace, calls: &[&str]) -> FxHashSet<SiteId> {
    let is_call = |function: &String| Words::of(function).has(calls);
    let is_in = |site: &SiteId| trace.sites[*site].site.stack.iter().take(NEAR_LEAF).any(is_call);
    (0..trace.sites.len()).filter(is_in).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::saved_trace;
    use crate::trace::WaitPoint;

    #[test]
    fn one_stack_does_not_make_a_lock_of_many_futexes() {
        let mut trace = saved_trace("connection_pool");
        let deep = trace.sites.iter().rposition(|it| it.site.stack.len() >= 2).unwrap();
        let leaf = usize::from(deep == 0);
        trace.sites[leaf].site.stack.truncate(1);
        trace.resources[0].type_name = "unclassified".into();
        let is_unknown = |points: [(SiteId, u64); 3]| {
            let waits = points.map(|(site, queue)| Wait {
                point: Some(WaitPoint { resource: 0, site, queue }),
                ..trace.schedule.waits[0].clone()
            });
            is_leaf_alone(&trace, &waits.each_ref())
        };
        assert!(is_unknown([(leaf, 1), (leaf, 2), (deep, 3)]));
        assert!(!is_unknown([(leaf, 1), (leaf, 1), (deep, 1)]));
        assert!(!is_unknown([(leaf, 1), (deep, 2), (deep, 3)]));
    }
}
