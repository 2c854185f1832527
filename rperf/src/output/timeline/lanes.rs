//! A page's lanes for the busiest processes, threads and tasks, coloured by what each was doing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use maud::{Markup, PreEscaped, html};

use super::actors::{self, Actor, actor_name, clipped, pid_of, wait_name};
use crate::output::html::Text;
use crate::text::fit;
use crate::text::units::{count, counted, duration};
use crate::trace::schedule::ActorId;
use crate::trace::{CpuState, FunctionId, Primitive, ResourceId, Sample, Trace};

/// These bound the page to about a megabyte.
const MOST_THREADS: usize = 32;
const MOST_TASKS: usize = 8;
const MOST_PROCESSES: usize = 8;
const MOST_SPANS: usize = 60_000;
const MOST_SPANS_IN_A_LANE: usize = 8000;
const MOST_LABELS_IN_A_LANE: usize = 24;
const LONGEST_LABEL: usize = 120;
/// The units of a lane's width.
const WIDTH: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Running,
    Spinning,
    Overhead,
    Runnable,
    Lock,
    Thread,
    Io,
    Timer,
    Idle,
    Paused,
}

/// For each state, its class in the style sheet and its words.
const STATES: [(&str, &str); 10] = [
    ("running", "running"),
    ("spinning", "spinning"),
    ("overhead", "kernel or runtime overhead"),
    ("runnable", "ready, with no CPU"),
    ("lock", "waiting for a lock"),
    ("thread", "waiting for another thread"),
    ("io", "waiting for I/O"),
    ("timer", "sleeping"),
    ("idle", "waiting for work"),
    ("paused", "paused"),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Detail {
    None,
    In(FunctionId),
    On(ResourceId),
}

type Activity = (State, Detail);

/// Its time counts from the start of the window.
#[derive(Clone)]
struct Span {
    time: Range<u64>,
    activity: Activity,
}

struct Lane {
    name: String,
    /// It stands for all the threads of a process, so its spans overlap.
    is_process: bool,
    spans: Vec<Span>,
}

pub fn lanes(trace: &Trace) -> Markup {
    let actors = actors::actors(trace);
    let mut lanes = choose(trace, &actors);
    let ruler = Ruler::of(trace);
    let most = (MOST_SPANS / lanes.len().max(1)).min(MOST_SPANS_IN_A_LANE);
    let mut is_coarse = false;
    for lane in lanes.iter_mut().filter(|lane| lane.is_process || lane.spans.len() > most) {
        is_coarse |= !lane.is_process;
        lane.spans = ruler.coarsen(&lane.spans, most as u64);
    }
    let is_used = |state: usize| {
        lanes.iter().flat_map(|lane| &lane.spans).any(|span| span.activity.0 as usize == state)
    };
    let shown = lanes.iter().filter(|lane| !lane.is_process).count();
    html! {
        section.lanes data-ns=(ruler.length) {
            style { (PreEscaped(include_str!("lanes.css"))) }
            h2 { "Each thread over time" }
            p.states { @for (_, (class, words)) in STATES.iter().enumerate().filter(|(state, _)| is_used(*state)) {
                span { i class={ "is-" (class) } {} (words) }
            } }
            div.rows {
                @for lane in &lanes {
                    span.process[lane.is_process] title=(Text(&lane.name)) { (Text(&lane.name)) }
                    (picture(paths(trace, &ruler, &lane.spans)))
                }
                @if !ruler.gaps.is_empty() {
                    span.quiet { "not complete" }
                    (picture(html! { path.is-missing d=(ruler.outline(ruler.coarse_gaps(most as u64).iter())) {
                        title { "Runs and waits may be missing here" }
                    } }))
                }
                span {} p.times.quiet { span { "0" } span { (duration(ruler.length)) } }
            }
            p.quiet {
                "Drag across the lanes to zoom in, and double-click to zoom out. Point at a lane to see what it is."
                @if shown < actors.len() { " These are the busiest " (shown) " of " (count(actors.len() as u64)) " threads and tasks." }
                @if is_coarse { " Crowded lanes are drawn in steps of " (duration(ruler.step(most as u64))) "; --format perfetto has every event." }
            }
            script { (PreEscaped(include_str!("lanes.js"))) }
        }
    }
}

fn picture(paths: Markup) -> Markup {
    html! { svg viewBox={ "0 -1 " (WIDTH) " 2" } preserveAspectRatio="none" { (paths) } }
}

/// By process, in the order in which those started.
fn choose(trace: &Trace, actors: &BTreeMap<ActorId, Actor>) -> Vec<Lane> {
    let (tasks, threads): (Vec<_>, Vec<_>) =
        actors.keys().copied().partition(|id| actors::task(trace, *id).is_some());
    // Samples cover the whole window, whereas runs may have been thinned.
    let busyness = |id: &ActorId| {
        let Actor { samples, runs, waits } = &actors[id];
        (samples.len(), runs.len(), waits.len())
    };
    let mut families = BTreeMap::<u32, Vec<ActorId>>::new();
    threads.iter().for_each(|tid| families.entry(pid_of(trace, *tid)).or_default().push(*tid));
    let has_several = families.len() > 1;
    let mut families =
        Vec::from_iter(families.into_iter().filter(|it| has_several && it.1.len() > 1));
    families.sort_by_key(|(_, tids)| Reverse(tids.iter().map(|it| busyness(it).0).sum::<usize>()));

    let commands = actors::commands(trace);
    let starts = BTreeMap::from_iter(trace.processes.iter().map(|it| (it.pid, it.start)));
    let mut lanes = BTreeMap::new();
    for (pid, tids) in families.into_iter().take(MOST_PROCESSES) {
        let command = commands.get(&pid).cloned().unwrap_or_else(|| actors::comm_of(trace, pid));
        let name = format!("{command} {pid}, {}", counted(tids.len() as u64, "thread"));
        // Threads with nothing to do would drown out the others.
        let spans = tids.iter().flat_map(|tid| spans_of(trace, &actors[tid]));
        let spans =
            spans.filter(|it| !matches!(it.activity.0, State::Thread | State::Idle)).collect();
        lanes.insert((starts.get(&pid), pid, 0), Lane { name, is_process: true, spans });
    }
    for (mut ids, most) in [(threads, MOST_THREADS), (tasks, MOST_TASKS)] {
        ids.sort_by_key(|id| Reverse(busyness(id)));
        for id in ids.into_iter().take(most) {
            let name =
                commands.get(&id).map_or_else(|| actor_name(trace, id), |it| format!("{it} {id}"));
            let (pid, spans) = (pid_of(trace, id), spans_of(trace, &actors[&id]));
            lanes.insert((starts.get(&pid), pid, id), Lane { name, is_process: false, spans });
        }
    }
    lanes.into_values().collect()
}

fn spans_of(trace: &Trace, actor: &Actor) -> Vec<Span> {
    let (origin, mut spans) = (trace.schedule.window.start, Vec::<Span>::new());
    let mut add = |time: Range<u64>, activity| {
        let Some(time) = clipped(trace, time) else { return };
        extend(&mut spans, Span { time: time.start - origin..time.end - origin, activity });
    };
    for run in &actor.runs {
        let before = |time| actor.samples.partition_point(|sample| sample.time < time);
        let (samples, mut from) = (&actor.samples[before(run.start)..before(run.end)], run.start);
        // Each sample stands for the part of the run that is nearest to it.
        for (index, sample) in samples.iter().enumerate() {
            let until = samples.get(index + 1).map_or(run.end, |it| sample.time.midpoint(it.time));
            add(from..until, running(trace, sample));
            from = until;
        }
        add(from..run.end, (State::Running, Detail::None));
    }
    for wait in &actor.waits {
        let asleep = wait.point.map(|point| {
            (waiting(trace.resources[point.resource].primitive), Detail::On(point.resource))
        });
        add(wait.start..wait.woken, asleep.unwrap_or((State::Runnable, Detail::None)));
        add(wait.woken..wait.end, (State::Runnable, Detail::None));
    }
    spans
}

/// Joins a span to the last, if it only continues that.
fn extend(spans: &mut Vec<Span>, span: Span) {
    match spans.last_mut() {
        Some(last) if last.time.end == span.time.start && last.activity == span.activity => {
            last.time.end = span.time.end;
        }
        _ => spans.push(span),
    }
}

fn running(trace: &Trace, sample: &Sample) -> Activity {
    let code = trace.path(sample).first().map_or(Detail::None, |call| Detail::In(call.function));
    match sample.state {
        CpuState::Work => (State::Running, code),
        CpuState::Spinning(resource) => (State::Spinning, Detail::On(resource)),
        _ => (State::Overhead, code),
    }
}

fn waiting(primitive: Primitive) -> State {
    match primitive {
        Primitive::Lock | Primitive::Semaphore => State::Lock,
        Primitive::Pool | Primitive::Request | Primitive::Poll => State::Idle,
        Primitive::Stream | Primitive::Room | Primitive::Device => State::Io,
        Primitive::Timer => State::Timer,
        Primitive::Pause | Primitive::Stopped => State::Paused,
        _ => State::Thread,
    }
}

/// A path for each activity, whose title tells what it is.
fn paths(trace: &Trace, ruler: &Ruler, spans: &[Span]) -> Markup {
    let mut times = BTreeMap::<Activity, Vec<&Range<u64>>>::new();
    spans.iter().for_each(|span| times.entry(span.activity).or_default().push(&span.time));
    let mut ranked = Vec::from_iter(times);
    ranked.sort_by_key(|(_, times)| Reverse(times.iter().map(|it| it.end - it.start).sum::<u64>()));
    let mut paths = BTreeMap::<Activity, Vec<&Range<u64>>>::new();
    for (rank, ((state, detail), times)) in ranked.into_iter().enumerate() {
        let detail = if rank < MOST_LABELS_IN_A_LANE { detail } else { Detail::None };
        paths.entry((state, detail)).or_default().extend(times);
    }
    html! { @for ((state, detail), times) in paths {
        @let (class, words) = STATES[state as usize];
        @let label = match detail {
            Detail::None => words.into(),
            Detail::In(function) => format!("{words}: {}", trace.function_name(function)),
            Detail::On(id) if state == State::Spinning => format!("{words} on {}", trace.resources[id].name),
            Detail::On(id) => wait_name(&trace.resources[id]),
        };
        path class={ "is-" (class) } d=(ruler.outline(times.into_iter())) {
            title { (Text(&fit(&label, LONGEST_LABEL))) }
        }
    } }
}

/// The window, with times from its start.
struct Ruler {
    length: u64,
    /// The times that are not complete, each with the sum of the lengths of those before it.
    gaps: Vec<(Range<u64>, u64)>,
}

impl Ruler {
    fn of(trace: &Trace) -> Self {
        let (window, mut sum) = (&trace.schedule.window, 0);
        let gap = |gap: Range<u64>| {
            sum += gap.end - gap.start;
            (gap.start - window.start..gap.end - window.start, sum - (gap.end - gap.start))
        };
        let gaps = actors::incomplete(trace).into_iter().map(gap).collect();
        Self { length: (window.end - window.start).max(1), gaps }
    }

    fn step(&self, steps: u64) -> u64 {
        self.length.div_ceil(steps)
    }

    fn incomplete_ns(&self, time: &Range<u64>) -> u64 {
        let before = |time: u64| {
            let started = &self.gaps[..self.gaps.partition_point(|(gap, _)| gap.start < time)];
            started.last().map_or(0, |(gap, sum)| sum + gap.end.min(time) - gap.start)
        };
        before(time.end) - before(time.start)
    }

    /// The gaps, where neighbours within a step of each other are joined.
    fn coarse_gaps(&self, steps: u64) -> Vec<Range<u64>> {
        let mut gaps = Vec::from_iter(self.gaps.iter().map(|(gap, _)| gap.clone()));
        gaps.dedup_by(|next, kept| {
            let is_near = next.start - kept.end < self.step(steps);
            kept.end = if is_near { next.end } else { kept.end };
            is_near
        });
        gaps
    }

    /// One activity for each step. Those of a step take turns over the next ones, so that the colours
    /// keep their proportions. Only complete times are unbiased, so the others just break ties.
    fn coarsen(&self, spans: &[Span], steps: u64) -> Vec<Span> {
        let step = self.step(steps);
        let times = |index: u64| index * step..((index + 1) * step).min(self.length);
        let mut weights = BTreeMap::<u64, BTreeMap<Activity, f64>>::new();
        for Span { time, activity } in spans {
            for index in time.start / step..time.end.div_ceil(step) {
                let part = times(index).start.max(time.start)..times(index).end.min(time.end);
                let (all, missing) = (part.end - part.start, self.incomplete_ns(&part));
                *weights.entry(index).or_default().entry(*activity).or_default() +=
                    (all - missing) as f64 + 1e-6 * all as f64;
            }
        }
        let (mut owed, mut coarse) = (BTreeMap::<Activity, f64>::new(), Vec::new());
        for (index, weights) in weights {
            let total: f64 = weights.values().sum();
            weights.iter().for_each(|(it, weight)| *owed.entry(*it).or_default() += weight / total);
            let most_owed = weights.into_keys().max_by(|a, b| owed[a].total_cmp(&owed[b]));
            let activity = most_owed.expect("a step has an activity");
            *owed.entry(activity).or_default() -= 1.0;
            extend(&mut coarse, Span { time: times(index), activity });
        }
        coarse
    }

    /// SVG's path for a stroke along these times.
    fn outline<'a>(&self, times: impl Iterator<Item = &'a Range<u64>>) -> String {
        let x = |time: u64| u128::from(time) * u128::from(WIDTH) / u128::from(self.length);
        let mut path = String::new();
        for time in times.filter(|time| x(time.start) < x(time.end)) {
            let _ = write!(path, "M{} 0h{}", x(time.start), x(time.end) - x(time.start));
        }
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::file::tests::{START, example};
    use crate::trace::schedule::Run;

    #[test]
    fn a_lane_shows_each_turn_and_names_stay_text() {
        let page = lanes(&example()).into_string();
        let parts = [
            r#"d="M0 0h100000M200000 0h100000M400000"#,
            "<title>running: reprice</title>",
            "<title>lock guard</title>",
            "serve (task 1)",
            "&lt;b&gt;helper 12",
            r#"class="is-missing" d="M800000 0h200000""#,
        ];
        parts.iter().for_each(|part| assert!(page.contains(part), "{part} in {page}"));
    }

    #[test]
    fn steps_keep_the_proportions_of_complete_times() {
        let span = |start, length, state| Span {
            time: start..start + length,
            activity: (state, Detail::None),
        };
        let turn = |start| [span(start, 3, State::Running), span(start + 3, 7, State::Lock)];
        let spans: Vec<_> = (0..1000).flat_map(|index| turn(10 * index)).collect();
        let running = |gaps| {
            let coarse = Ruler { length: 10_000, gaps }.coarsen(&spans, 100);
            let running = coarse.iter().filter(|it| it.activity.0 == State::Running);
            running.map(|it| it.time.end - it.time.start).sum::<u64>()
        };
        assert_eq!(running(Vec::new()), 3000);
        assert_eq!(
            running((0..1000).map(|it| (10 * it + 6..10 * it + 10, 4 * it)).collect()),
            5000
        );
    }

    #[test]
    fn the_page_is_bounded_however_many_threads_switch() {
        let mut trace = example();
        let run = |index: u64| {
            let (tid, start) = (100 + index as u32 % 40, START + 1000 * index);
            Run { tid, cpu: 0, start, end: start + 900, is_target: true }
        };
        trace.schedule.runs = (0..100_000).map(run).collect();
        let page = lanes(&trace).into_string();
        assert!(page.len() < 1_000_000 && page.contains("the busiest 33 of 43"), "{}", page.len());
    }
}
