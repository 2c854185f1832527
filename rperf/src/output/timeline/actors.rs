//! A trace's events by thread and task, and the words for them.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::process::comm::comm_text;
use crate::text::paths::file_name;
use crate::trace::schedule::{ActorId, Run, Waker};
use crate::trace::{FIRST_TASK, Primitive, Resource, Sample, Task, Trace, Wait};

/// Each list is in order of time.
#[derive(Default)]
pub struct Actor<'a> {
    pub runs: Vec<&'a Run>,
    pub waits: Vec<&'a Wait>,
    pub samples: Vec<&'a Sample>,
}

impl Actor<'_> {
    pub fn cpu_at(&self, time: u64) -> Option<u32> {
        let started = &self.runs[..self.runs.partition_point(|run| run.start <= time)];
        started.last().filter(|run| time <= run.end).map(|run| run.cpu)
    }
}

/// Those of the target.
pub fn actors(trace: &Trace) -> BTreeMap<ActorId, Actor<'_>> {
    let mut actors = BTreeMap::<_, Actor>::new();
    for run in trace.schedule.runs.iter().filter(|run| run.is_target) {
        actors.entry(run.tid).or_default().runs.push(run);
    }
    for wait in &trace.schedule.waits {
        actors.entry(wait.tid).or_default().waits.push(wait);
    }
    for sample in &trace.samples {
        actors.entry(sample.tid).or_default().samples.push(sample);
    }
    for actor in actors.values_mut() {
        actor.runs.sort_by_key(|run| run.start);
        actor.waits.sort_by_key(|wait| wait.start);
    }
    actors
}

/// The part of a span that lies in the trace's window, if any does.
pub fn clipped(trace: &Trace, span: Range<u64>) -> Option<Range<u64>> {
    let window = &trace.schedule.window;
    Some(span.start.max(window.start)..span.end.min(window.end)).filter(|span| !span.is_empty())
}

/// The parts of the window in which runs and waits may be missing.
pub fn incomplete(trace: &Trace) -> Vec<Range<u64>> {
    let (window, complete) = (&trace.schedule.window, &trace.schedule.complete);
    let starts = [window.start].into_iter().chain(complete.iter().map(|it| it.end));
    let ends = complete.iter().map(|it| it.start).chain([window.end]);
    starts.zip(ends).filter_map(|(start, end)| clipped(trace, start..end)).collect()
}

pub fn task(trace: &Trace, id: ActorId) -> Option<&Task> {
    trace.tasks.get(id.checked_sub(FIRST_TASK)? as usize)
}

/// A thread that the trace does not describe is taken for a process of its own.
pub fn pid_of(trace: &Trace, id: ActorId) -> u32 {
    let thread = || trace.schedule.threads.get(&id).map(|thread| thread.pid);
    task(trace, id).map(|task| task.pid).or_else(thread).unwrap_or(id)
}

pub fn comm_of(trace: &Trace, tid: u32) -> String {
    trace.schedule.threads.get(&tid).map(|thread| comm_text(thread.comm)).unwrap_or_default()
}

/// `worker 4121`, or `serve (task 3)`.
pub fn actor_name(trace: &Trace, id: ActorId) -> String {
    match task(trace, id) {
        Some(task) => format!("{} (task {})", task.name, id - FIRST_TASK + 1),
        None => format!("{} {id}", comm_of(trace, id)),
    }
}

/// By pid, such as `cc1 parse.c`.
pub fn commands(trace: &Trace) -> BTreeMap<u32, String> {
    let words = |words: &[String]| Vec::from_iter(words.iter().map(|it| file_name(it))).join(" ");
    let named = trace.processes.iter().filter(|process| !process.command.is_empty());
    named.map(|process| (process.pid, words(&process.command))).collect()
}

pub fn wait_name(resource: &Resource) -> String {
    match resource.primitive {
        Primitive::Lock => format!("lock {}", resource.name),
        _ => format!("waits: {}", resource.name),
    }
}

pub fn waker_name(trace: &Trace, waker: Waker) -> String {
    match waker {
        Waker::Thread(id) => actor_name(trace, id),
        Waker::Timer => "a timer".into(),
        Waker::Disk => "a disk".into(),
        Waker::Network => "the network".into(),
        Waker::Nobody => "nobody, by the end".into(),
        _ => "unknown".into(),
    }
}
