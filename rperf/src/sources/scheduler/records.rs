//! Adds the probes' records to a period's schedule.

use std::ops::Range;
use std::sync::Arc;

use rperf_common::scheduler::*;
use rustc_hash::FxHashMap;

use super::sleeps::{SleepPoint, Sleeps};
use super::wakers::waker_of;
use crate::process::{Code, Stack, is_kernel};
use crate::recorder::Session;
use crate::trace::schedule::{CpuTime, Run, Schedule, Thread, Wait, Waker};

/// A schedule whose stacks have no names yet.
pub type Recorded = Schedule<Arc<SleepPoint>, Stack>;

/// What the records of a period add up to.
#[derive(Default)]
pub struct Records {
    pub schedule: Recorded,
    pub cpu_times: FxHashMap<u32, CpuTime>,
    pub sleeps: Sleeps,
    /// By thread: the probes' total of its CPU time, when the period began.
    cpu_before: FxHashMap<u32, u64>,
}

impl Records {
    /// Begins a period in which these threads exist.
    pub fn begin(&mut self, at: u64, open: &[OpenInterval]) {
        self.schedule = Schedule::starting(at);
        self.schedule.window.end = u64::MAX;
        let spans = open.iter().map(|it| &it.interval.span);
        self.cpu_before = spans.clone().map(|it| (it.tid, it.total_cpu_ns)).collect();
        spans.for_each(|span| self.note_thread(span));
    }

    /// The ids of each, and of its process.
    pub fn target_threads(&self) -> impl Iterator<Item = (u32, u32)> {
        let threads = self.schedule.threads.iter().filter(|(_, thread)| thread.is_target);
        threads.map(|(tid, thread)| (*tid, thread.pid))
    }

    fn note_thread(&mut self, &Span { pid, tid, comm, cgroup, kind, total_cpu_ns, .. }: &Span) {
        let thread = self.schedule.threads.entry(tid).or_default();
        let before = self.cpu_before.get(&tid).copied().unwrap_or(0);
        *thread = Thread {
            pid,
            comm,
            cgroup: if cgroup == 0 { thread.cgroup } else { cgroup },
            is_target: thread.is_target || kind != interval_kind::FOREIGN_RUN,
            cpu_ns: thread.cpu_ns.max(total_cpu_ns.saturating_sub(before)),
        };
    }

    pub fn learn(&mut self, sample: &SleepSample, user: Stack, session: &mut Session) {
        if sample.sleep.subject == subject::WAKEUP {
            return self.sleeps.learn_waker(sample.pid, sample.sleep.place, user);
        }
        let kernel = sample.kernel_frames.iter().take_while(|address| is_kernel(**address));
        let frames = kernel.map(|address| Code::Kernel(address - 1)).chain(user.iter().copied());
        let stack = session.processes.intern_stack(&Vec::from_iter(frames));
        self.sleeps.learn(
            (sample.pid, sample.tid, sample.time),
            sample.sleep,
            (stack, &sample.details),
            session,
        );
    }

    pub fn add(&mut self, interval: &Interval, is_open: bool, session: &mut Session) {
        let Interval { span, sleep, wakeup } = interval;
        let Span { pid, tid, cpu, kind, .. } = *span;
        let Range { start: first, end: last } = self.schedule.window;
        let (start, end) = (span.start.max(first), span.end.min(last));
        if is_open || start < end {
            self.note_thread(span);
        }
        if start >= end {
            return;
        }
        let is_target = kind != interval_kind::FOREIGN_RUN;
        if kind != interval_kind::WAIT {
            self.schedule.runs.push(Run { tid, cpu, start, end, is_target });
            if is_target {
                let share = (end - start) as f64 / (span.end - span.start) as f64;
                let time = self.cpu_times.entry(cpu).or_default();
                time.run_ns += end - start;
                time.cpu_ns += (share * span.cpu_ns as f64) as u64;
            }
            return;
        }
        let point = self.sleeps.find((pid, span.start), *sleep, session);
        let is_first = wakeup.time != 0 && wakeup.context as u32 & context::FORK != 0;
        let (woken, waker) = match wakeup.time {
            _ if point.is_none() && !is_first => (start, Waker::Nobody),
            // A signal that was pending kept it from sleeping.
            0 if !is_open => (start, Waker::Nobody),
            time if time == 0 || time > end => (end, Waker::Nobody),
            time => (time.max(start), waker_of(wakeup, sleep)),
        };
        let mut woken_from = None;
        if let Waker::Thread(waker) = waker {
            let (pid, comm) = (wakeup.pid, wakeup.comm);
            let is_target = wakeup.context as u32 & context::TARGET != 0;
            let thread = Thread { pid, comm, is_target, ..Thread::default() };
            self.schedule.threads.entry(waker).or_insert(thread);
            woken_from = self.sleeps.find_waker(pid, wakeup.place);
        }
        self.schedule.waits.push(Wait { tid, start, woken, end, point, waker, woken_from });
    }
}
