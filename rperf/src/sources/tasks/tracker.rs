//! Turns repeated looks at one runtime's tasks into spans of waiting.
//!
//! A limited number of tasks is followed: each step looks at them, and reads their waits. The others
//! are swept, a slice at each step, and one that is found to have run is followed if its family has
//! room. So idle tasks cost only their share of the sweep, and a crowd is represented by a part of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::runtimes::task_log::Sighting;
use crate::runtimes::tasks::{Glance, Memory, TaskFrame, TaskReader, TaskState, TaskWait};

const MOST_TASKS: usize = 1 << 20;
const MOST_FOLLOWED: usize = 512;
const MOST_OF_A_FAMILY: usize = 128;
/// So many of a family stay followed while they are idle, and are let in when all room is taken.
const FEW: usize = 8;
const SWEPT_AT_ONCE: usize = 256;
const NEW_AT_ONCE: usize = 2048;
/// A task that has not run for this long, and for a whole sweep, is idle.
const IDLE_AFTER_NS: u64 = 500_000_000;
const REVIEW_EVERY_NS: u64 = 100_000_000;
/// Beyond this, times are rounded ever more coarsely, which keeps the totals and drops short spans.
const MOST_SPANS: usize = 1 << 16;
const FIRST_ROUNDING_NS: u64 = 1 << 21;
const MOST_SIGHTINGS: usize = 1 << 17;

/// An address that is used again for the same function stays one actor, like a thread of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskKey {
    pub address: u64,
    pub family: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Span<W> {
    pub task: TaskKey,
    pub time: Range<u64>,
    /// `None` while it was ready.
    pub wait: Option<W>,
    /// How many tasks it stands for.
    pub weight: f32,
    /// It had not ended at the end of the period.
    pub is_open: bool,
}

/// What one period showed.
pub struct Tracked<W> {
    pub spans: Vec<Span<W>>,
    pub sightings: Vec<(Sighting, TaskKey)>,
    /// Tasks for which there was no room.
    pub untracked: u64,
}

struct Entry {
    /// `None` before the first.
    glance: Option<Glance>,
    looked_at: u64,
    /// When it was last found to have run. Zero if it never was.
    ran_at: u64,
    /// Since when it has had its memory.
    placed_at: u64,
    is_followed: bool,
    open: Option<Box<Span<TaskWait>>>,
}

#[derive(Clone, Copy, Default)]
struct Family {
    followed: usize,
    /// Those that are not idle, and how many of them are followed.
    active: usize,
    active_followed: usize,
}

pub struct Tracker {
    reader: Box<dyn TaskReader>,
    entries: FxHashMap<u64, Entry>,
    followed: Vec<u64>,
    new: Vec<u64>,
    /// What is left of the current sweep.
    unswept: Vec<u64>,
    sweep_started_at: u64,
    last_sweep_ns: u64,
    families: FxHashMap<u64, Family>,
    /// Tasks by the start of their own memory.
    places: BTreeMap<u64, u64>,
    stacks: FxHashSet<Arc<[TaskFrame]>>,
    stepped_at: u64,
    reviewed_at: u64,
    period_start: u64,
    rounding_ns: u64,
    spans: Vec<Span<TaskWait>>,
    sightings: Vec<(Sighting, TaskKey)>,
    untracked: u64,
    has_discovered: bool,
    /// Why the reader has never found any task.
    pub failure: Option<String>,
}

impl Tracker {
    pub fn new(reader: Box<dyn TaskReader>, now: u64) -> Self {
        let (entries, followed, new, unswept, families, places, stacks, spans, sightings) =
            Default::default();
        Self {
            reader,
            entries,
            followed,
            new,
            unswept,
            sweep_started_at: now,
            last_sweep_ns: 0,
            families,
            places,
            stacks,
            stepped_at: now,
            reviewed_at: now,
            period_start: now,
            rounding_ns: 1,
            spans,
            sightings,
            untracked: 0,
            has_discovered: false,
            failure: None,
        }
    }

    /// True while there are tasks that have never been looked at.
    pub fn step(&mut self, memory: &dyn Memory, now: u64) -> bool {
        if self.new.len() < NEW_AT_ONCE {
            self.discover(memory);
        }
        if now >= self.reviewed_at + REVIEW_EVERY_NS.max(self.entries.len() as u64 * 10_000) {
            self.review(now);
        }
        if self.unswept.is_empty() && self.entries.len() > self.followed.len() + self.new.len() {
            let is_swept = |entry: &Entry| !entry.is_followed && entry.glance.is_some();
            self.unswept.extend(self.entries.iter().filter(|it| is_swept(it.1)).map(|it| it.0));
            self.last_sweep_ns = now - std::mem::replace(&mut self.sweep_started_at, now);
        }
        let mut tasks = self.followed.clone();
        tasks.extend(self.new.drain(self.new.len().saturating_sub(NEW_AT_ONCE)..));
        let swept = self.unswept.drain(self.unswept.len().saturating_sub(SWEPT_AT_ONCE)..);
        tasks.extend(swept.filter(|task| self.entries.get(task).is_some_and(|it| !it.is_followed)));
        let (glances, before) = (self.reader.glance(memory, &tasks), self.entries.len());
        for (task, glance) in tasks.into_iter().zip(glances) {
            match glance {
                Some(glance) => self.look(memory, task, glance, now),
                None => self.forget(task, now),
            }
        }
        if self.entries.len() < before {
            self.followed.retain(|task| self.entries.contains_key(task));
        }
        if self.spans.len() > MOST_SPANS {
            self.rounding_ns = FIRST_ROUNDING_NS.max(2 * self.rounding_ns);
            self.spans.retain_mut(|span| round(span, self.rounding_ns));
        }
        self.stepped_at = now;
        !self.new.is_empty()
    }

    fn discover(&mut self, memory: &dyn Memory) {
        let found = self.reader.discover(memory);
        self.has_discovered |= found.as_ref().is_ok_and(|found| !found.is_empty());
        self.failure = found.as_ref().err().filter(|_| !self.has_discovered).cloned();
        for task in found.unwrap_or_default() {
            if self.entries.len() >= MOST_TASKS {
                self.untracked += 1;
            } else if let std::collections::hash_map::Entry::Vacant(room) = self.entries.entry(task)
            {
                let (glance, open) = (None, None);
                room.insert(Entry {
                    glance,
                    looked_at: 0,
                    ran_at: 0,
                    placed_at: 0,
                    is_followed: false,
                    open,
                });
                self.new.push(task);
            }
        }
    }

    /// Counts the families afresh, and lets idle tasks go where others may need their room.
    fn review(&mut self, now: u64) {
        let active_since = now.saturating_sub(IDLE_AFTER_NS.max(self.last_sweep_ns)).max(1);
        let is_crowded = self.entries.len() > MOST_OF_A_FAMILY;
        self.families.clear();
        self.followed.clear();
        for (task, entry) in &mut self.entries {
            let Some(glance) = &entry.glance else { continue };
            let family = self.families.entry(glance.family).or_default();
            let is_active = entry.ran_at >= active_since;
            let idle_followed = family.followed - family.active_followed;
            entry.is_followed &= is_active || !is_crowded || idle_followed < FEW;
            family.followed += usize::from(entry.is_followed);
            family.active += usize::from(is_active);
            family.active_followed += usize::from(is_active && entry.is_followed);
            self.followed.extend(entry.is_followed.then_some(task));
        }
        self.stacks.retain(|stack| Arc::strong_count(stack) > 1);
        self.reviewed_at = now;
    }

    fn follow(&mut self, task: u64, family: u64) {
        let family = self.families.entry(family).or_default();
        let most = if family.followed < FEW { 2 * MOST_FOLLOWED } else { MOST_FOLLOWED };
        if let Some(entry) = self.entries.get_mut(&task).filter(|entry| !entry.is_followed)
            && family.followed < MOST_OF_A_FAMILY
            && self.followed.len() < most
        {
            entry.is_followed = true;
            family.followed += 1;
            self.followed.push(task);
        }
    }

    fn look(&mut self, memory: &dyn Memory, task: u64, glance: Glance, now: u64) {
        let Some(entry) = self.entries.get_mut(&task) else { return };
        // A long gap goes to the old state: half of it would make a stall of any brief wait.
        let last_look = if entry.is_followed { entry.looked_at } else { self.stepped_at };
        let boundary = if entry.glance.is_some() { last_look.midpoint(now) } else { now };
        let (state, family) = (glance.state, glance.family);
        let old = entry.glance.replace(glance.clone());
        let is_same = old
            .as_ref()
            .is_some_and(|old| (old.state, old.family, old.stamp) == (state, family, glance.stamp));
        entry.looked_at = now;
        if state == TaskState::Running || (old.is_some() && !is_same) {
            entry.ran_at = now;
        }
        if old.as_ref().is_none_or(|old| old.own_memory != glance.own_memory) {
            entry.placed_at = if old.is_some() { last_look } else { 0 };
            unplace(&mut self.places, task, old.as_ref());
            self.places.insert(glance.own_memory.start, task);
        }
        if !entry.is_followed && (!is_same || state == TaskState::Running) {
            self.follow(task, family);
        }
        let Some(entry) = self.entries.get_mut(&task) else { return };
        let is_known =
            entry.open.is_some() && (state == TaskState::Ready || self.reader.stamps_every_run());
        if is_same && (is_known || !entry.is_followed) {
            return;
        }
        let wait = match state {
            _ if !entry.is_followed => None,
            TaskState::Ready => Some(None),
            TaskState::Waiting => self.reader.wait(memory, task).map(Some),
            TaskState::Running | TaskState::Unused => None,
        };
        if is_same && entry.open.as_ref().map(|span| &span.wait) == wait.as_ref() {
            return;
        }
        if is_same && entry.open.is_some() {
            entry.ran_at = now;
        }
        let counts = self.families.get(&family).copied().unwrap_or_default();
        let opened = wait.map(|mut wait| {
            if let Some(TaskWait { frames, .. }) = &mut wait {
                *frames = self.stacks.get(frames).unwrap_or(frames).clone();
                self.stacks.insert(frames.clone());
            }
            let weight = (counts.active as f32 / counts.active_followed.max(1) as f32).max(1.0);
            let task = TaskKey { address: task, family };
            Box::new(Span { task, time: boundary..boundary, wait, weight, is_open: false })
        });
        let ended = std::mem::replace(&mut entry.open, opened);
        self.close(ended, boundary);
    }

    fn forget(&mut self, task: u64, now: u64) {
        let Some(entry) = self.entries.remove(&task) else { return };
        unplace(&mut self.places, task, entry.glance.as_ref());
        let family = entry.glance.and_then(|glance| self.families.get_mut(&glance.family));
        if let Some(family) = family.filter(|_| entry.is_followed) {
            family.followed = family.followed.saturating_sub(1);
        }
        self.close(entry.open, self.stepped_at.midpoint(now));
    }

    fn close(&mut self, span: Option<Box<Span<TaskWait>>>, end: u64) {
        let Some(mut span) = span else { return };
        span.time.end = end;
        if round(&mut span, self.rounding_ns) {
            self.spans.push(*span);
        }
    }

    /// A task that was seen to run is followed at once, without waiting for the sweep.
    pub fn sight(&mut self, sighting: Sighting) {
        let Some((_, &address)) = self.places.range(..=sighting.address).next_back() else {
            return;
        };
        let Some(entry) = self.entries.get_mut(&address) else { return };
        let Some(Glance { family, own_memory, .. }) = entry.glance.clone() else { return };
        if own_memory.contains(&sighting.address) && entry.placed_at <= sighting.time {
            if self.sightings.len() < MOST_SIGHTINGS {
                self.sightings.push((sighting, TaskKey { address, family }));
            }
            if !entry.is_followed {
                (entry.looked_at, entry.ran_at) = (self.stepped_at, self.stepped_at);
                self.follow(address, family);
            }
        }
    }

    /// Ends a period. The tasks that have waited all through it become one span for each place.
    pub fn take(&mut self, now: u64) -> Tracked<TaskWait> {
        let mut spans = std::mem::take(&mut self.spans);
        // By family: how many wait all through, and how many of their waits were read.
        let mut idle = FxHashMap::<u64, (f32, f32)>::default();
        let mut folded = FxHashMap::<_, Span<TaskWait>>::default();
        for entry in self.entries.values_mut() {
            let Some(glance) = &entry.glance else { continue };
            let is_idle = glance.state == TaskState::Waiting && entry.ran_at < self.period_start;
            let counts = is_idle.then(|| idle.entry(glance.family).or_default());
            let open = entry.open.as_deref_mut().map(|span| {
                let start = std::mem::replace(&mut span.time.start, now);
                Span { time: start..now, is_open: true, ..span.clone() }
            });
            match (counts, open) {
                (Some((all, read)), Some(span @ Span { wait: Some(_), .. })) => {
                    (*all, *read) = (*all + 1.0, *read + 1.0);
                    let place = span.wait.as_ref().map(|wait| (wait.frames.clone(), wait.kind));
                    // Locks stay apart while they are few, since they may be a deadlock's.
                    let object =
                        span.wait.as_ref().filter(|_| *read <= FEW as f32).map(|it| it.object);
                    let key = (glance.family, place, object);
                    folded.entry(key).or_insert(Span { weight: 0.0, ..span }).weight += 1.0;
                }
                (Some((all, _)), _) => *all += 1.0,
                (None, open) => spans.extend(open),
            }
        }
        spans.extend(folded.into_values().map(|span| {
            let (all, read) = idle[&span.task.family];
            Span { weight: span.weight * all / read, ..span }
        }));
        (self.period_start, self.rounding_ns) = (now, 1);
        Tracked {
            spans,
            sightings: std::mem::take(&mut self.sightings),
            untracked: std::mem::take(&mut self.untracked),
        }
    }
}

fn unplace(places: &mut BTreeMap<u64, u64>, task: u64, glance: Option<&Glance>) {
    if let Some(start) = glance.map(|glance| glance.own_memory.start)
        && places.get(&start) == Some(&task)
    {
        places.remove(&start);
    }
}

/// False if nothing is left of the span.
fn round<W>(span: &mut Span<W>, unit: u64) -> bool {
    let down = |time: u64| time / unit * unit;
    span.time = down(span.time.start)..down(span.time.end);
    !span.time.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::tasks::WaitKind;
    use crate::trace::Primitive;

    const STEP_NS: u64 = 2_000_000;

    /// Its memory is one word: the number of the step. The first `busy` tasks wait in three steps of
    /// four, and the others for ever.
    struct Crowd {
        busy: u64,
        undiscovered: Range<u64>,
    }

    impl TaskReader for Crowd {
        fn discover(&mut self, _: &dyn Memory) -> Result<Vec<u64>, String> {
            Ok(self.undiscovered.by_ref().take(4096).collect())
        }

        fn glance(&mut self, memory: &dyn Memory, tasks: &[u64]) -> Vec<Option<Glance>> {
            let step: u64 = memory.value(0).unwrap();
            let glance = |task: &u64| {
                let phase = if *task < self.busy { step + task } else { 1 };
                let state = if phase % 4 == 0 { TaskState::Running } else { TaskState::Waiting };
                Some(Glance { state, family: 1, stamp: phase / 4, own_memory: *task..task + 1 })
            };
            tasks.iter().map(glance).collect()
        }

        fn wait(&mut self, _: &dyn Memory, task: u64) -> Option<TaskWait> {
            let primitive = if task < self.busy { Primitive::Lock } else { Primitive::Poll };
            Some(TaskWait {
                frames: [].into(),
                kind: WaitKind::new(primitive, ""),
                object: task,
                name: None,
            })
        }

        fn stamps_every_run(&self) -> bool {
            true
        }
    }

    /// After a period in which it settles: how many tasks waited for the lock on average, how many were
    /// idle, and the number of spans.
    fn measure(busy: u64, idle: u64, steps: u64) -> (f64, f64, usize) {
        let mut tracker = Tracker::new(Box::new(Crowd { busy, undiscovered: 0..busy + idle }), 1);
        let mut period = |steps: Range<u64>| {
            steps.clone().for_each(|step| _ = tracker.step(&vec![step], step * STEP_NS));
            tracker.take(steps.end * STEP_NS).spans
        };
        period(1..400);
        let spans = period(400..400 + steps);
        let waiting = |primitive| {
            let own =
                spans.iter().filter(|it| it.wait.as_ref().unwrap().kind.primitive == primitive);
            let total = own.map(|it| (it.time.end - it.time.start) as f64 * f64::from(it.weight));
            total.sum::<f64>() / (steps * STEP_NS) as f64
        };
        (waiting(Primitive::Lock), waiting(Primitive::Poll), spans.len())
    }

    fn is_near(value: f64, expected: f64) -> bool {
        (value / expected - 1.0).abs() < 0.05
    }

    #[test]
    fn idle_tasks_hide_no_busy_one_and_take_few_spans() {
        let (locked, idle, spans) = measure(4, 10_000, 200);
        assert!(is_near(locked, 3.0) && is_near(idle, 10_000.0), "{locked} {idle}");
        assert!(spans < 220, "{spans}");
    }

    #[test]
    fn a_crowd_keeps_its_total_in_bounded_memory() {
        let (locked, _, spans) = measure(1000, 0, 2400);
        assert!(is_near(locked, 750.0), "{locked}");
        assert!(spans <= MOST_SPANS + MOST_OF_A_FAMILY, "{spans}");
    }
}
