//! Runs and waits as the kernel's `sched_switch` and `sched_waking`, from which Perfetto derives each
//! thread's states, its wakers and critical paths.

use std::collections::{BTreeMap, BTreeSet};

use super::schema::*;
use super::writer::Writer;
use crate::output::timeline::actors::{Actor, clipped, comm_of};
use crate::trace::schedule::{ActorId, Run, Waker};
use crate::trace::{FIRST_TASK, Primitive, Trace, Wait};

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

/// Small, since millions are sorted. It gets its texts only as it is written.
enum Event<'a> {
    Waking(&'a Wait),
    Switch { from: Option<&'a Run>, to: u32 },
}

pub fn write(trace: &Trace, actors: &Actors, writer: &mut Writer) {
    let mut runs = BTreeMap::<u32, Vec<&Run>>::new();
    trace.schedule.runs.iter().for_each(|run| runs.entry(run.cpu).or_default().push(run));
    let mut wakings = BTreeMap::<u32, Vec<&Wait>>::new();
    for wait in trace.schedule.waits.iter().filter(|wait| has_waking(trace, wait)) {
        wakings.entry(cpu_of_waking(trace, actors, wait)).or_default().push(wait);
    }
    for cpu in BTreeSet::from_iter(runs.keys().chain(wakings.keys()).copied()) {
        let wakings = wakings.remove(&cpu).unwrap_or_default().into_iter();
        let mut events = Vec::from_iter(wakings.map(|wait| (wait.woken, Event::Waking(wait))));
        add_switches(trace, runs.remove(&cpu).unwrap_or_default(), &mut events);
        events.sort_by_key(|(time, _)| *time);
        for events in events.chunks(EVENTS_IN_A_PACKET) {
            let event = events.iter().map(|it| ftrace_event(trace, actors, it)).collect();
            let ftrace_events = Some(FtraceEventBundle { cpu, event });
            writer.add(TracePacket { ftrace_events, ..TracePacket::default() });
        }
    }
}

/// Of one CPU, which is shown as idle between its runs.
fn add_switches<'a>(trace: &Trace, mut runs: Vec<&'a Run>, events: &mut Vec<(u64, Event<'a>)>) {
    runs.sort_by_key(|run| run.start);
    let to_idle = |(run, end)| (end, Event::Switch { from: Some(run), to: IDLE });
    let mut last = None::<(&Run, u64)>;
    for run in runs {
        let free_from = last.map_or(0, |(_, end)| end);
        let Some(span) = clipped(trace, run.start.max(free_from)..run.end) else { continue };
        events.extend(last.take_if(|(_, end)| *end < span.start).map(to_idle));
        events.push((span.start, Event::Switch { from: last.map(|(run, _)| run), to: run.tid }));
        last = Some((run, span.end));
    }
    events.extend(last.map(to_idle));
}

fn ftrace_event(trace: &Trace, actors: &Actors, (time, event): &(u64, Event)) -> FtraceEvent {
    let bare = FtraceEvent { timestamp: *time, ..FtraceEvent::default() };
    match *event {
        Event::Waking(wait) => FtraceEvent {
            pid: shown_waker(wait).unwrap_or(IDLE),
            common_flags: if shown_waker(wait).is_some() { 0 } else { IN_INTERRUPT },
            sched_waking: Some(SchedWaking { comm: comm_of(trace, wait.tid), pid: wait.tid }),
            ..bare
        },
        Event::Switch { from, to } => {
            let pid = from.map_or(IDLE, |run| run.tid);
            let sched_switch = Some(SchedSwitch {
                prev_comm: comm_of(trace, pid),
                prev_pid: pid,
                prev_state: from.map_or(RUNNABLE, |run| state_after(trace, actors, run)),
                next_comm: comm_of(trace, to),
                next_pid: to,
            });
            FtraceEvent { pid, sched_switch, ..bare }
        }
    }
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

fn has_waking(trace: &Trace, wait: &Wait) -> bool {
    wait.tid < FIRST_TASK
        && wait.waker != Waker::Nobody
        && (wait.point.is_some() || matches!(wait.waker, Waker::Thread(_)))
        && trace.schedule.window.contains(&wait.woken)
}

fn shown_waker(wait: &Wait) -> Option<u32> {
    match wait.waker {
        Waker::Thread(tid) if tid < FIRST_TASK => Some(tid),
        _ => None,
    }
}

/// That of its waker, or else that on which the thread went on.
fn cpu_of_waking(trace: &Trace, actors: &Actors, wait: &Wait) -> u32 {
    let cpu_of = |tid, time| actors.get(&tid)?.cpu_at(time);
    let of_waker = shown_waker(wait).and_then(|tid| cpu_of(tid, wait.woken));
    of_waker.or_else(|| cpu_of(wait.tid, wait.end)).unwrap_or(trace.machine.cpus[0])
}
