//! Adds one runtime's tasks to a trace: as actors, with their waits and their samples.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::meaning::function_of;
use super::points::{Place, Points};
use super::sampler::{Awaited, Sampled};
use super::tracker::{Span, TaskKey};
use crate::runtimes::task_log::{Probed, ProbedWait, Sighting};
use crate::runtimes::tasks::{Errand, ErrandFinder, WaitKind};
use crate::trace::schedule::{ActorId, Waker};
use crate::trace::{CpuState, FIRST_TASK, Primitive, SiteId, Task, Wait, WaitPoint};
use crate::tracer::source::Builder;

/// A stack is copied within this time of its sample.
const SAME_SAMPLE_NS: u64 = 200_000;

/// A part of one task's time.
#[derive(Clone)]
struct Piece {
    time: Range<u64>,
    /// `None` while it was ready.
    point: Option<WaitPoint>,
    waker: Waker,
    woken_from: Option<SiteId>,
}

#[derive(Default)]
struct Actor {
    sampled: Vec<Piece>,
    probed: Vec<Piece>,
    sampled_ns: f64,
    weighted_ns: f64,
}

struct Adder<'a, 'b> {
    builder: &'a mut Builder<'b>,
    pid: u32,
    points: Points,
    ids: FxHashMap<TaskKey, ActorId>,
    actors: BTreeMap<ActorId, Actor>,
    /// By address, the tasks that had it and from when.
    tenants: FxHashMap<u64, Vec<(u64, TaskKey)>>,
    /// When and where tasks were held up by the collector, in order.
    pauses: Vec<(u64, SiteId)>,
}

pub fn add(sampled: Sampled, mut probed: Probed, builder: &mut Builder) {
    let Sampled { runtime, interpreter, errand_finder, mut tracked } = sampled;
    tracked.spans.sort_by_key(|span| span.time.start);
    probed.complete.sort_by_key(|time| time.start);
    let exact = Vec::from_iter(probed.waits.iter().map(awaited_in));
    let waits = tracked.spans.iter().filter_map(|span| Some((span.wait.as_deref()?, &span.time)));
    let waits = waits.chain(exact.iter().zip(probed.waits.iter().map(|wait| &wait.time)));
    let points = Points::new(runtime.pid, interpreter, waits, builder);
    let (ids, actors, tenants, pauses) = Default::default();
    let mut adder = Adder { builder, pid: runtime.pid, points, ids, actors, tenants, pauses };
    adder.add_sampled(&tracked.spans, &probed.complete);
    for (sighting, task) in &tracked.sightings {
        adder.tenants.entry(task.address).or_default().push((sighting.time, *task));
    }
    adder.tenants.values_mut().for_each(|tenants| tenants.sort_unstable());
    probed.waits.into_iter().zip(exact).for_each(|(wait, awaited)| adder.add_probed(wait, awaited));
    adder.mark_samples(&tracked.sightings);
    adder.mark_errands(errand_finder);
    adder.finish();
}

fn awaited_in(wait: &ProbedWait) -> Awaited {
    let kind = WaitKind::lock(wait.lock_type, wait.lock_type.name());
    let kind = WaitKind { is_probed: true, ..kind };
    Awaited { stack: wait.stack.clone(), kind, object: Some(wait.lock.clone()), name: None }
}

impl Adder<'_, '_> {
    /// `entry` is a function that the task may have been started with.
    fn id(&mut self, task: TaskKey, entry: Option<&str>) -> ActorId {
        let tasks = &mut self.builder.trace.tasks;
        let id = *self.ids.entry(task).or_insert_with(|| {
            tasks.push(Task { pid: self.pid, weight: 1.0, ..Task::default() });
            FIRST_TASK + tasks.len() as u32 - 1
        });
        let name = &mut tasks[(id - FIRST_TASK) as usize].name;
        if let Some(entry) = entry.filter(|_| name.is_empty()) {
            *name = entry.into();
        }
        id
    }

    /// In the `probed` times, the waits that uprobes see are left to those.
    fn add_sampled(&mut self, spans: &[Span<std::sync::Arc<Awaited>>], probed: &[Range<u64>]) {
        let mut runtimes_own = FxHashSet::default();
        for span in spans {
            let named = span.wait.as_ref().map(|awaited| self.points.of(awaited, self.builder));
            let (place, point) = named.filter(|(place, _)| place.kind != WaitKind::READY).unzip();
            let kind = place.as_ref().map(|place| place.kind);
            match kind.map(|kind| kind.primitive) {
                Some(Primitive::Pool) => _ = runtimes_own.insert(span.task),
                Some(_) => _ = runtimes_own.remove(&span.task),
                None => {}
            }
            if runtimes_own.contains(&span.task) {
                continue;
            }
            let id = self.id(span.task, place.as_ref().and_then(|place| place.entry.as_deref()));
            self.tenants.entry(span.task.address).or_default().push((span.time.start, span.task));
            let pause = place.filter(|place| place.kind.primitive == Primitive::Pause);
            self.pauses.extend(pause.map(|place| (span.time.start, place.site)));
            let actor = self.actors.entry(id).or_default();
            let length = span.time.end.saturating_sub(span.time.start) as f64;
            actor.sampled_ns += length;
            actor.weighted_ns += length * f64::from(span.weight);
            let waker = if span.is_open { Waker::Nobody } else { Waker::Unknown };
            let replaced = if kind.is_some_and(|kind| kind.is_probed) { probed } else { &[] };
            let pieces = without(span.time.clone(), replaced).into_iter();
            actor.sampled.extend(pieces.map(|time| Piece { time, point, waker, woken_from: None }));
        }
    }

    /// The task that uprobes saw at an address.
    fn id_at(&mut self, address: u64, time: u64, place: &Place) -> ActorId {
        let tenants = self.tenants.get(&address).map_or(&[][..], Vec::as_slice);
        let latest = tenants.partition_point(|(since, _)| *since <= time).saturating_sub(1);
        // They see all tasks, so nothing of theirs can go to one that stands for others.
        let is_single = |task: &TaskKey| {
            let actor = self.ids.get(task).and_then(|id| self.actors.get(id));
            actor.is_none_or(|actor| actor.weighted_ns <= 1.1 * actor.sampled_ns)
        };
        let task = tenants.get(latest).map(|(_, task)| *task).filter(is_single);
        self.id(task.unwrap_or(TaskKey { address, family: u64::MAX }), place.entry.as_deref())
    }

    fn add_probed(&mut self, wait: ProbedWait, awaited: Awaited) {
        let ProbedWait { task, time, release, .. } = wait;
        let (place, point) = self.points.of(&awaited, self.builder);
        let id = self.id_at(task, time.end, &place);
        let (waker, woken_from) = match release {
            _ if time.end >= self.builder.trace.schedule.window.end => (Waker::Nobody, None),
            Some(release) => {
                let released = Awaited { stack: release.stack, ..awaited };
                let place = self.points.place(&released, self.builder);
                (Waker::Thread(self.id_at(release.task, time.end, &place)), Some(place.site))
            }
            None => (Waker::Unknown, None),
        };
        self.actors.entry(id).or_default().probed.push(Piece {
            time,
            point: Some(point),
            waker,
            woken_from,
        });
    }

    fn mark_samples(&mut self, sightings: &[(Sighting, TaskKey)]) {
        for (Sighting { tid, time, .. }, task) in sightings {
            let samples = &self.builder.trace.samples;
            let first =
                samples.partition_point(|it| it.time.saturating_add(SAME_SAMPLE_NS) < *time);
            let mut near = samples[first..].iter().take_while(|sample| sample.time <= *time);
            if let Some(offset) = near.position(|sample| sample.tid == *tid) {
                let sites = &self.builder.sites;
                let outermost = sites.all[samples[first + offset].site].path.last();
                let entry = outermost.map(|call| sites.functions[call.function].clone());
                self.builder.trace.samples[first + offset].task =
                    Some(self.id(*task, entry.as_deref()));
            }
        }
    }

    fn mark_errands(&mut self, find: ErrandFinder) {
        let Builder { trace, sites, .. } = self.builder;
        let errands = Vec::from_iter(sites.all.iter().map(|site| find(&site.site.stack)));
        let is_polling = |site: &SiteId| errands[*site] == Some(Errand::Polling);
        trace.polling_sites.extend((0..errands.len()).filter(is_polling));
        let threads = &trace.schedule.threads;
        let is_own = |tid: u32| threads.get(&tid).is_some_and(|thread| thread.pid == self.pid);
        for sample in trace.samples.iter_mut().filter(|sample| is_own(sample.tid)) {
            let site = &sites.all[sample.site];
            match errands[sample.site] {
                // It gets the site of the task that was last seen to be held up by the collector.
                Some(Errand::Assisting) if site.path.is_empty() => {
                    let latest = self.pauses.partition_point(|(time, _)| *time <= sample.time);
                    let pause = self.pauses.get(latest.saturating_sub(1));
                    sample.site = pause.map_or(sample.site, |(_, site)| *site);
                }
                Some(Errand::Locking) => {
                    let state =
                        if sample.in_kernel { CpuState::Calling } else { CpuState::Spinning };
                    let lock = self.points.taken_in.get(function_of(&site.site));
                    sample.state = lock.copied().map_or(sample.state, state);
                }
                _ => {}
            }
        }
    }

    fn finish(self) {
        let trace = &mut self.builder.trace;
        // A task that never waited has the name of one of its family.
        let index = |id: &ActorId| (id - FIRST_TASK) as usize;
        let named =
            self.ids.iter().map(|(task, id)| (task.family, trace.tasks[index(id)].name.clone()));
        let names = FxHashMap::from_iter(named.filter(|(_, name)| !name.is_empty()));
        for (task, id) in &self.ids {
            let name = &mut trace.tasks[index(id)].name;
            if name.is_empty() {
                *name = names.get(&task.family).cloned().unwrap_or_else(|| "a task".into());
            }
        }
        for (id, actor) in self.actors {
            if actor.sampled_ns > 0.0 {
                trace.tasks[index(&id)].weight = (actor.weighted_ns / actor.sampled_ns) as f32;
            }
            trace.schedule.waits.extend(actor.into_waits(id, &trace.schedule.window));
        }
    }
}

impl Actor {
    /// In order, and without overlaps: what was probed wins over what was sampled.
    fn into_waits(mut self, tid: ActorId, window: &Range<u64>) -> Vec<Wait> {
        self.probed.sort_by_key(|piece| (piece.time.start, std::cmp::Reverse(piece.time.end)));
        self.probed.dedup_by(|later, earlier| later.time.start < earlier.time.end);
        let exact = Vec::from_iter(self.probed.iter().map(|piece| piece.time.clone()));
        let mut pieces = self.probed;
        for piece in self.sampled {
            let rests = without(piece.time.clone(), &exact).into_iter();
            pieces.extend(rests.map(|time| Piece { time, ..piece.clone() }));
        }
        pieces.sort_by_key(|piece| piece.time.start);
        let mut waits = Vec::<Wait>::new();
        for Piece { time, point, waker, woken_from } in pieces {
            let (start, end) = (time.start.max(window.start), time.end.min(window.end));
            match waits.last_mut() {
                _ if start >= end => {}
                Some(last) if point.is_none() && last.end == start && last.woken == last.end => {
                    last.end = end
                }
                _ => waits.push(Wait {
                    tid,
                    start,
                    woken: if point.is_some() { end } else { start },
                    end,
                    point,
                    waker: if point.is_some() { waker } else { Waker::Unknown },
                    woken_from,
                }),
            }
        }
        waits
    }
}

/// The parts of `time` outside `others`, whose starts and ends are both in order.
fn without(mut time: Range<u64>, others: &[Range<u64>]) -> Vec<Range<u64>> {
    let first = others.partition_point(|other| other.end <= time.start);
    let mut parts = Vec::new();
    for other in others[first..].iter().take_while(|other| other.start < time.end) {
        parts.push(time.start..other.start);
        time.start = time.start.max(other.end);
    }
    parts.push(time);
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probed_wait_replaces_what_was_sampled_in_its_time() {
        let point = |queue| Some(WaitPoint { resource: 0, site: 0, queue });
        let piece = |time, point| Piece { time, point, waker: Waker::Unknown, woken_from: None };
        let actor = Actor {
            sampled: vec![piece(0..30, point(1)), piece(30..50, None)],
            probed: vec![piece(10..15, point(2)), piece(10..20, point(2))],
            ..Actor::default()
        };
        let waits = actor.into_waits(FIRST_TASK, &(5..45));
        let told = Vec::from_iter(waits.iter().map(|it| (it.start, it.woken, it.end, it.point)));
        assert_eq!(told, [(5, 10, 10, point(1)), (10, 20, 20, point(2)), (20, 30, 45, point(1))]);
    }
}
