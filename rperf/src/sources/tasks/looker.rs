//! The thread that steps all trackers, as often as its allowance of CPU time lets it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::memory::ProcessMemory;
use super::tracker::{Tracked, Tracker};
use crate::kernel;
use crate::runtimes::RuntimeId;
use crate::runtimes::task_log::Sighting;
use crate::runtimes::tasks::{TaskReader, TaskWait};

/// No multiple of a usual timer, so that the looks do not keep in step with the target.
const SHORTEST_PAUSE_NS: u64 = 1_700_000;
const LONG_PAUSE_NS: u64 = 25_000_000;
/// The thread takes one part in this many of a CPU.
const ALLOWANCE: u64 = 25;
/// What it may take beyond that, for new tasks and after a step that was unusually dear. It is earned back slowly.
const RESERVE_NS: u64 = 200_000_000;
const RESERVE_EARNED_IN: u64 = 200;
/// A runtime that is starting cannot be read yet.
const STARTING_NS: u64 = 300_000_000;

pub enum Request {
    Add(RuntimeId, Box<dyn TaskReader>),
    End(RuntimeId),
    Sight(Vec<(RuntimeId, Sighting)>),
    /// Nothing is looked at from this time on.
    Stop(u64),
    Take(Sender<Vec<Reply>>),
}

pub struct Reply {
    pub runtime: RuntimeId,
    pub tracked: Tracked<TaskWait>,
    pub blind_spot: Option<String>,
}

struct Watched {
    runtime: RuntimeId,
    tracker: Tracker,
    memory: ProcessMemory,
    added_at: u64,
    ended_at: Option<u64>,
}

/// The thread ends when the sender is dropped.
pub fn start() -> std::io::Result<Sender<Request>> {
    let (sender, requests) = mpsc::channel();
    std::thread::Builder::new().name("rperf-tasks".into()).spawn(move || run(&requests))?;
    Ok(sender)
}

fn cpu_time_ns() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec) as u64
}

fn run(requests: &Receiver<Request>) {
    let (mut all, mut next_step) = (Vec::<Watched>::new(), 0u64);
    let (mut used_ns, mut reserve_ns) = (cpu_time_ns(), RESERVE_NS);
    loop {
        let pause = match all.iter().any(|watched| watched.ended_at.is_none()) {
            true => Duration::from_nanos(next_step.saturating_sub(kernel::now())),
            false => Duration::MAX,
        };
        match requests.recv_timeout(pause) {
            Ok(request) => serve(request, &mut all),
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                let mut has_new = false;
                for watched in all.iter_mut().filter(|watched| watched.ended_at.is_none()) {
                    has_new |= watched.tracker.step(&watched.memory, kernel::now());
                }
                let before_ns = std::mem::replace(&mut used_ns, cpu_time_ns());
                let cost_ns = used_ns - before_ns;
                let earned_ns = cost_ns * (ALLOWANCE - 1);
                let is_urgent = has_new || earned_ns > LONG_PAUSE_NS;
                let pause_ns = match reserve_ns.checked_sub(cost_ns).filter(|_| is_urgent) {
                    Some(left_ns) => {
                        reserve_ns = left_ns;
                        SHORTEST_PAUSE_NS.max(cost_ns)
                    }
                    None => SHORTEST_PAUSE_NS.max(earned_ns),
                };
                reserve_ns = RESERVE_NS.min(reserve_ns + pause_ns / RESERVE_EARNED_IN);
                next_step = kernel::now() + pause_ns;
            }
        }
    }
}

fn serve(request: Request, all: &mut Vec<Watched>) {
    let now = kernel::now();
    match request {
        Request::Add(runtime, reader) => {
            let (tracker, memory) = (Tracker::new(reader, now), ProcessMemory::new(runtime.pid));
            all.push(Watched { runtime, tracker, memory, added_at: now, ended_at: None });
        }
        Request::End(runtime) => {
            let ended = all.iter_mut().filter(|watched| watched.runtime == runtime);
            ended.for_each(|watched| _ = watched.ended_at.get_or_insert(now));
        }
        Request::Stop(at) => {
            all.iter_mut().for_each(|watched| _ = watched.ended_at.get_or_insert(at))
        }
        Request::Sight(sightings) => {
            for watched in all {
                let own = sightings.iter().filter(|(runtime, _)| *runtime == watched.runtime);
                own.for_each(|(_, sighting)| watched.tracker.sight(*sighting));
            }
        }
        Request::Take(reply) => {
            drop(reply.send(all.iter_mut().map(|watched| watched.take(now)).collect()));
            all.retain(|watched| watched.ended_at.is_none());
        }
    }
}

impl Watched {
    fn take(&mut self, now: u64) -> Reply {
        let end = self.ended_at.unwrap_or(now);
        let blind_spot = match self.memory.was_refused.get() {
            true => Some(format!(
                "the tasks of process {} are not seen, since its memory cannot be read without CAP_SYS_PTRACE",
                self.runtime.pid
            )),
            false => self.tracker.failure.clone().filter(|_| end > self.added_at + STARTING_NS),
        };
        Reply { runtime: self.runtime, tracked: self.tracker.take(end), blind_spot }
    }
}
