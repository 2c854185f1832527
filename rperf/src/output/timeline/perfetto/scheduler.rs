//! Runs and waits as the kernel's `sched_switch` and `sched_waking`, from which Perfetto derives each
//! thread's states, its wakers and critical paths.

use std::collections::BTreeMap;

use super::schema::*;
use super::writer::Writer;
use crate::output::timeline::actors::{Actor, clipped, comm_of};
use crate::trace::schedule::{ActorId, Run, Waker};
use crate::trace::{FIRST_TASK, Primitive, Trace};

const IDLE: u32 = 0;
/// The kernel's states of a thread that leaves its CPU.
const RUNNABLE: i64 = 0;
const SLEEPING: i64 = 1;
const UNINTERRUPTIBLE: i64 = 2;
const DEAD: i64 = 0x20;
/// ftrace's flag for an event in an interrupt.
const IN_INTERRUPT: u32 = 0x08;
const EVENTS_IN_A_PACKET: usize = 4096;

type Actors<'a> = BTreeMap<ActorId, Actor<'a>>;

pub fn write(trace: &Trace, actors: &Actors, writer: &mut Writer) {
    let mut runs: Vec<_> = trace.schedule.runs.iter().collect();
    runs.sort_by_key(|run| (run.cpu, run.start));
    let mut cpus = BTreeMap::<u32, Vec<FtraceEvent>>::new();
    for runs in runs.chunk_by(|a, b| a.cpu == b.cpu) {
        cpus.insert(runs[0].cpu, switches(trace, actors, runs));
    }
    for (cpu, event) in wakings(trace, actors) {
        cpus.entry(cpu).or_default().push(event);
    }
    for (cpu, mut events) in cpus {
        events.sort_by_key(|event| (event.timestamp, event.sched_switch.is_some()));
        let mut events = events.into_iter().peekable();
        while events.peek().is_some() {
            let event = events.by_ref().take(EVENTS_IN_A_PACKET).collect();
            let ftrace_events = Some(FtraceEventBundle { cpu, event });
            writer.add(TracePacket { ftrace_events, ..TracePacket::default() });
        }
    }
}

/// Of one CPU, which is shown as idle between its runs.
fn switches(trace: &Trace, actors: &Actors, runs: &[&Run]) -> Vec<FtraceEvent> {
    let switch = |timestamp, from: Option<&Run>, next_pid| {
        let prev_pid = from.map_or(IDLE, |run| run.tid);
        let sched_switch = Some(SchedSwitch {
            prev_comm: comm_of(trace, prev_pid),
            prev_pid,
            prev_state: from.map_or(RUNNABLE, |run| state_after(trace, actors, run)),
            next_comm: comm_of(trace, next_pid),
            next_pid,
        });
        FtraceEvent { timestamp, pid: prev_pid, sched_switch, ..FtraceEvent::default() }
    };
    let (mut events, mut last) = (Vec::new(), None::<(&Run, u64)>);
    for run in runs {
        let free_from = last.map_or(0, |(_, end)| end);
        let Some(span) = clipped(trace, run.start.max(free_from)..run.end) else { continue };
        if let Some((before, end)) = last.take_if(|(_, end)| *end < span.start) {
            events.push(switch(end, Some(before), IDLE));
        }
        events.push(switch(span.start, last.map(|(run, _)| run), run.tid));
        last = Some((run, span.end));
    }
    events.extend(last.map(|(run, end)| switch(end, Some(run), IDLE)));
    events
}

fn state_after(trace: &Trace, actors: &Actors, run: &Run) -> i64 {
    // Only the target's waits are recorded.
    let Some(actor) = actors.get(&run.tid) else { return SLEEPING };
    let later = &actor.waits[actor.waits.partition_point(|wait| wait.start < run.end)..];
    match later.first().filter(|wait| wait.start == run.end).map(|wait| wait.point) {
        Some(Some(point)) if trace.resources[point.resource].primitive == Primitive::Device => {
            UNINTERRUPTIBLE
        }
        Some(None) => RUNNABLE,
        None if later.is_empty() && is_last_and_seen(trace, actor, run) => DEAD,
        _ => SLEEPING,
    }
}

/// In a complete time, only an exit leaves no wait behind.
fn is_last_and_seen(trace: &Trace, actor: &Actor, run: &Run) -> bool {
    let schedule = &trace.schedule;
    actor.runs.last().is_some_and(|last| last.end == run.end)
        && run.end < schedule.window.end
        && schedule.is_complete_at(run.end)
}

/// Each with the CPU of its waker, or else that on which the thread went on.
fn wakings<'a>(
    trace: &'a Trace,
    actors: &'a Actors,
) -> impl Iterator<Item = (u32, FtraceEvent)> + 'a {
    let is_shown = |tid: u32| tid < FIRST_TASK;
    let waits = trace.schedule.waits.iter().filter(move |wait| {
        is_shown(wait.tid)
            && wait.waker != Waker::Nobody
            && (wait.point.is_some() || matches!(wait.waker, Waker::Thread(_)))
            && trace.schedule.window.contains(&wait.woken)
    });
    waits.map(move |wait| {
        let waker = match wait.waker {
            Waker::Thread(tid) if is_shown(tid) => Some(tid),
            _ => None,
        };
        let cpu_of = |tid, time| actors.get(&tid)?.cpu_at(time);
        let cpu = waker.and_then(|tid| cpu_of(tid, wait.woken)).or(cpu_of(wait.tid, wait.end));
        let event = FtraceEvent {
            timestamp: wait.woken,
            pid: waker.unwrap_or(IDLE),
            common_flags: if waker.is_some() { 0 } else { IN_INTERRUPT },
            sched_waking: Some(SchedWaking { comm: comm_of(trace, wait.tid), pid: wait.tid }),
            sched_switch: None,
        };
        (cpu.unwrap_or(trace.machine.cpus[0]), event)
    })
}
