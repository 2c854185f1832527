//! A trace in Perfetto's format, for ui.perfetto.dev and its trace processor.

mod scheduler;
mod schema;
mod writer;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use self::schema::*;
use self::writer::{Slice, Writer};
use super::Mark;
use super::actors::{self, Actor, actor_name, clipped, comm_of, pid_of, wait_name, waker_name};
use crate::schema::Site;
use crate::text::printable;
use crate::trace::schedule::ActorId;
use crate::trace::{SiteId, Trace, Wait};

const INCOMPLETE: &str = "not complete";

pub fn perfetto(trace: &Trace, marks: &[Mark]) -> Vec<u8> {
    let (actors, mut writer) = (actors::actors(trace), Writer::default());
    let process_tree = Some(process_tree(trace));
    let timestamp = Some(trace.schedule.window.start);
    writer.add(TracePacket { process_tree, timestamp, ..TracePacket::default() });
    scheduler::write(trace, &actors, &mut writer);
    write_waits(trace, &actors, &mut writer);
    write_samples(trace, &actors, &mut writer);
    write_marks(trace, marks, &mut writer);
    writer.finish()
}

fn process_tree(trace: &Trace) -> ProcessTree {
    let known = trace.schedule.threads.keys().copied();
    let tids = BTreeSet::from_iter(known.filter(|id| actors::task(trace, *id).is_none()));
    let name = |tid| printable(&comm_of(trace, tid)).into_owned();
    let threads = tids.iter().map(|&tid| Thread { tid, tgid: pid_of(trace, tid), name: name(tid) });
    let mut processes = BTreeMap::new();
    for &tid in &tids {
        let pid = pid_of(trace, tid);
        let cmdline = vec![name(if tids.contains(&pid) { pid } else { tid })];
        processes.entry(pid).or_insert(Process { pid, ppid: 0, cmdline });
    }
    for process in trace.processes.iter().filter(|process| !process.command.is_empty()) {
        let cmdline = process.command.iter().map(|word| printable(word).into_owned()).collect();
        let (pid, ppid) = (process.pid, pid_of(trace, process.parent_tid));
        processes.insert(pid, Process { pid, ppid, cmdline });
    }
    ProcessTree { processes: processes.into_values().collect(), threads: threads.collect() }
}

/// A track for each thread, and under its process one for each task.
fn write_waits(trace: &Trace, actors: &BTreeMap<ActorId, Actor>, writer: &mut Writer) {
    let stacks: Vec<_> = trace.sites.iter().map(|code| stack_text(&code.site)).collect();
    let mut processes = BTreeMap::new();
    for (&id, actor) in actors {
        let (pid, mut track) = (pid_of(trace, id), TrackDescriptor::default());
        let is_task = actors::task(trace, id).is_some();
        if is_task {
            let process =
                TrackDescriptor { process: Some(ProcessDescriptor { pid }), ..track.clone() };
            track.parent_uuid = *processes.entry(pid).or_insert_with(|| writer.track(&process));
            track.name = actor_name(trace, id);
        } else {
            track.thread = Some(ThreadDescriptor { pid, tid: id });
        }
        let mut slices = Vec::new();
        for wait in &actor.waits {
            slices.extend(asleep(trace, wait, &stacks, writer));
            // A thread's is among the states that Perfetto derives.
            if let Some(span) = clipped(trace, wait.woken..wait.end).filter(|_| is_task) {
                slices.push(Slice { span, name: writer.name("runnable"), details: Vec::new() });
            }
        }
        writer.slices(&track, slices);
    }
}

fn asleep(trace: &Trace, wait: &Wait, stacks: &[String], writer: &mut Writer) -> Option<Slice> {
    let (point, span) = (wait.point?, clipped(trace, wait.start..wait.woken)?);
    let resource = &trace.resources[point.resource];
    let details = [
        ("type", &resource.type_name),
        ("stack", &stacks[point.site]),
        ("woken_by", &waker_name(trace, wait.waker)),
    ];
    let waker_stack = wait.woken_from.map(|site| ("waker_stack", &stacks[site]));
    let details = details.into_iter().chain(waker_stack).filter(|(_, text)| !text.is_empty());
    let details = details.map(|(key, text)| writer.detail(key, text)).collect();
    Some(Slice { span, name: writer.name(&wait_name(resource)), details })
}

/// A line for each function, leaf first.
fn stack_text(site: &Site) -> String {
    let line = |(index, function): (usize, &String)| match site
        .stack_sources
        .get(index)
        .and_then(Option::as_ref)
    {
        Some(source) => format!("{function} {source}"),
        None => function.clone(),
    };
    Vec::from_iter(site.stack.iter().enumerate().map(line)).join("\n")
}

fn write_samples(trace: &Trace, actors: &BTreeMap<ActorId, Actor>, writer: &mut Writer) {
    let mut callstacks = FxHashMap::<SiteId, u64>::default();
    for sample in trace.samples.iter().filter(|it| trace.schedule.window.contains(&it.time)) {
        let stack = &trace.sites[sample.site].site.stack;
        if stack.is_empty() {
            continue;
        }
        let perf_sample = Some(PerfSample {
            cpu: actors[&sample.tid].cpu_at(sample.time),
            pid: pid_of(trace, sample.tid),
            tid: sample.tid,
            callstack_iid: *callstacks
                .entry(sample.site)
                .or_insert_with(|| writer.callstack(stack)),
            cpu_mode: if sample.in_kernel { MODE_KERNEL } else { MODE_USER },
        });
        writer.add_at(sample.time, TracePacket { perf_sample, ..TracePacket::default() });
    }
}

fn write_marks(trace: &Trace, marks: &[Mark], writer: &mut Writer) {
    let at = |ns: u64| trace.schedule.window.start.saturating_add(ns);
    let mut tracks = BTreeMap::<&str, Vec<Slice>>::new();
    for mark in marks {
        let Some(span) = clipped(trace, at(mark.start_ns)..at(mark.end_ns)) else { continue };
        let details = mark.details.iter().map(|(key, text)| writer.detail(key, text)).collect();
        let slice = Slice { span, name: writer.name(&mark.name), details };
        tracks.entry(&mark.track).or_default().push(slice);
    }
    for span in actors::incomplete(trace) {
        let meaning =
            "Runs and waits may be missing here, so a CPU may seem idle, and a state stale";
        let details = vec![writer.detail("meaning", meaning)];
        let slice = Slice { span, name: writer.name(INCOMPLETE), details };
        tracks.entry(INCOMPLETE).or_default().push(slice);
    }
    let group = TrackDescriptor { name: "rperf".into(), ..TrackDescriptor::default() };
    let parent_uuid = writer.track(&group);
    for (name, slices) in tracks {
        writer.slices(&TrackDescriptor { name: name.into(), parent_uuid, ..group.clone() }, slices);
    }
}
