//! Jobs of several processes: the critical path through them, and a replay in a better order.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::graph::Graph;
use crate::reports::why::report::Step;
use crate::text::paths::file_name;
use crate::trace::{FIRST_TASK, Process, Trace};

/// A program or a step with less than this share of the time is left out.
const LEAST_SHARE: f64 = 0.01;

pub struct Programs<'a> {
    processes: FxHashMap<u32, &'a Process>,
    cpu_ns: FxHashMap<u32, u64>,
    /// Whether the work is done by several commands, which then tell more than their functions.
    pub are_several: bool,
}

impl<'a> Programs<'a> {
    pub fn new(graph: &Graph<'a>) -> Self {
        let trace = graph.trace;
        let mut cpu_ns = FxHashMap::<u32, u64>::default();
        let threads = trace.schedule.threads.iter().filter(|(tid, _)| graph.has(**tid));
        threads.for_each(|(_, thread)| *cpu_ns.entry(thread.pid).or_default() += thread.cpu_ns);
        let processes = FxHashMap::from_iter(trace.processes.iter().map(|it| (it.pid, it)));
        let mut commands = FxHashMap::<_, u64>::default();
        for (pid, ns) in &cpu_ns {
            *commands.entry(processes.get(pid).map(|it| &it.command)).or_default() += ns;
        }
        let (all, most) =
            (commands.values().sum::<u64>(), commands.values().max().copied().unwrap_or(0));
        // A wrapper, or a launcher of equal ranks, does next to nothing itself.
        Self {
            processes,
            cpu_ns,
            are_several: (all - most) as f64 > 5.0 * LEAST_SHARE * all as f64,
        }
    }

    pub fn of(&self, pid: u32) -> Option<&'a str> {
        Some(file_name(self.processes.get(&pid)?.command.first()?))
    }

    /// Its program and its input, such as `cc1plus gtest.cc`.
    pub fn label(&self, pid: u32) -> Option<String> {
        let words = self.processes.get(&pid)?.command.iter().take(2).map(|word| file_name(word));
        Some(Vec::from_iter(words).join(" ")).filter(|label| !label.is_empty())
    }

    /// How much sooner the job would end had the steps that overlap with this one, directly or not,
    /// been started longest first. Steps that began only after all others had ended stay in place,
    /// since they may depend on those.
    pub fn saved_by_starting_first(&self, trace: &Trace, pid: u32) -> Option<u64> {
        let length = |step: &Process| step.end.saturating_sub(step.start);
        let works = |it: &&Process| self.cpu_ns.get(&it.pid).is_some_and(|ns| 2 * ns > length(it));
        let (mut wave, mut end) = (Vec::<&Process>::new(), 0);
        for step in trace.processes.iter().filter(works) {
            if step.start >= end {
                if wave.iter().any(|it| it.pid == pid) {
                    break;
                }
                wave.clear();
            }
            end = end.max(step.end);
            wave.push(step);
        }
        let (start, late) = (wave.first()?.start, wave.iter().find(|it| it.pid == pid)?.start);
        let mut changes = Vec::from_iter(wave.iter().flat_map(|it| [(it.start, 1), (it.end, -1)]));
        changes.sort_unstable();
        let at_once = changes.iter().scan(0isize, |count, (_, change)| {
            *count += change;
            Some(*count)
        });
        let mut slots =
            vec![0; at_once.max()?.clamp(1, trace.machine.cpus.len().max(1) as isize) as usize];
        wave.sort_by_key(|step| Reverse(length(step)));
        for step in wave {
            *slots.iter_mut().min()? += length(step);
        }
        Some((end - start).saturating_sub(slots.into_iter().max()?).min(late - start))
    }

    /// Walks back from the end: from each wait to the thread that ended it, and from a process's
    /// start to the thread that forked it.
    pub fn critical_path(&self, graph: &Graph) -> Vec<Step> {
        let (trace, mut critical_ns) = (graph.trace, BTreeMap::<u32, u64>::new());
        let (window, runs) = (&trace.schedule.window, trace.schedule.runs.iter());
        let last = runs.filter(|run| graph.has(run.tid)).max_by_key(|run| run.end);
        let mut at = last.filter(|_| self.cpu_ns.len() > 1).map(|run| (run.tid, run.end));
        for _ in 0..=graph.waits.len() + trace.processes.len() {
            let Some((tid, time)) = at else { break };
            let (waits, process) = (graph.waits_of(tid), self.processes.get(&graph.pid(tid)));
            let (since, next) = match waits[..waits.partition_point(|it| it.end <= time)].last() {
                Some(wait) => match graph.waker(wait).filter(|it| *it < FIRST_TASK) {
                    Some(waker) => (wait.woken, Some(waker)),
                    None => (wait.start, Some(tid)),
                },
                None => process.map_or((window.start, None), |it| (it.start, Some(it.parent_tid))),
            };
            *critical_ns.entry(graph.pid(tid)).or_default() += time.saturating_sub(since);
            at = next.filter(|next| *next != 0).map(|next| (next, since.min(time)));
        }
        let step = |(pid, critical_ns): (u32, u64)| {
            let process = self
                .processes
                .get(&pid)
                .filter(|_| critical_ns as f64 >= LEAST_SHARE * trace.duration_ns() as f64)?;
            let [start_ns, end_ns] =
                [process.start, process.end].map(|it| it.saturating_sub(window.start));
            Some(Step { pid, command: process.command.join(" "), start_ns, end_ns, critical_ns })
        };
        let mut steps = Vec::from_iter(critical_ns.into_iter().filter_map(step));
        steps.sort_by_key(|step| step.start_ns);
        steps
    }
}
