//! Adds the probes' records to a period's schedule.

use std::ops::Range;
use std::sync::Arc;

use rperf_common::scheduler::*;
use rustc_hash::FxHashMap;

use super::sleeps::{SleepPoint, Sleeps};
use super::system_calls::SystemCall;
use crate::process::{Code, Stack, is_kernel};
use crate::recorder::Session;
use crate::trace::schedule::{CpuTime, Run, Schedule, Thread, Wait, Waker};

/// What the records of a period add up to.
pub struct Records {
    pub schedule: Schedule<Arc<SleepPoint>>,
    pub cpu_times: FxHashMap<u32, CpuTime>,
    pub sleeps: Sleeps,
}

impl Records {
    /// The ids of each, and of its process.
    pub fn target_threads(&self) -> impl Iterator<Item = (u32, u32)> {
        let threads = self.schedule.threads.iter().filter(|(_, thread)| thread.is_target);
        threads.map(|(tid, thread)| (*tid, thread.pid))
    }

    pub fn note_thread(&mut self, &Interval { pid, tid, comm, cgroup, kind, .. }: &Interval) {
        let thread = self.schedule.threads.entry(tid).or_default();
        let cgroup = if cgroup == 0 { thread.cgroup } else { cgroup };
        let is_target = thread.is_target || kind != interval_kind::FOREIGN_RUN;
        *thread = Thread { pid, comm, cgroup, is_target };
    }

    pub fn learn(&mut self, sample: &SleepSample, user: Stack, session: &mut Session) {
        let kernel = sample.kernel_frames.iter().take_while(|address| is_kernel(**address));
        let frames = kernel.map(|address| Code::Kernel(address - 1)).chain(user.iter().copied());
        let stack = session.processes.intern_stack(&Vec::from_iter(frames));
        self.sleeps.learn(
            (sample.pid, sample.time),
            sample.sleep,
            (stack, &sample.details),
            session,
        );
    }

    pub fn add(&mut self, interval: &Interval, is_open: bool, session: &mut Session) {
        let Interval { pid, tid, cpu, kind, .. } = *interval;
        let Range { start: first, end: last } = self.schedule.window;
        let (start, end) = (interval.start.max(first), interval.end.min(last));
        if start >= end {
            return;
        }
        let is_target = kind != interval_kind::FOREIGN_RUN;
        self.note_thread(interval);
        if kind != interval_kind::WAIT {
            self.schedule.runs.push(Run { tid, cpu, start, end, is_target });
            if is_target {
                let share = (end - start) as f64 / (interval.end - interval.start) as f64;
                let time = self.cpu_times.entry(cpu).or_default();
                time.run_ns += end - start;
                time.cpu_ns += (share * interval.cpu_ns as f64) as u64;
            }
            return;
        }
        let point = self.sleeps.find((pid, interval.start), interval.sleep, session);
        let wakeup = &interval.wakeup;
        let (woken, waker) = match wakeup.time {
            _ if point.is_none() => (start, Waker::Nobody),
            // A signal that was pending kept it from sleeping.
            0 if !is_open => (start, Waker::Nobody),
            time if time == 0 || time > end => (end, Waker::Nobody),
            time => (time.max(start), self.waker(wakeup)),
        };
        let sampled_at = if !is_open && wakeup.sampled_at > start { wakeup.sampled_at } else { 0 };
        self.schedule.waits.push(Wait { tid, start, woken, end, point, waker, sampled_at });
    }

    fn waker(&mut self, wakeup: &Wakeup) -> Waker {
        let Wakeup { pid, tid, comm, .. } = *wakeup;
        let is_sending = SystemCall::of(wakeup.system_call.into()) == SystemCall::Write;
        let is_target = match wakeup.context {
            context::TARGET_THREAD => true,
            context::TARGET_SOFTIRQ if is_sending => true,
            context::OTHER_THREAD => false,
            context::INTERRUPT => return Waker::Timer,
            _ => return Waker::Network,
        };
        self.schedule.threads.entry(tid).or_insert(Thread { pid, comm, cgroup: 0, is_target });
        Waker::Thread(tid)
    }
}
