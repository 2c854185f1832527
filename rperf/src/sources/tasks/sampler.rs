//! The capture's side of the sampling: it hands readers to the thread that looks, and turns the
//! addresses that come back into places that outlast their process.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::time::{Instant, sleep_until};

use super::looker::{self, Reply, Request};
use super::tracker::{Span, Tracked};
use crate::kernel;
use crate::process::{Code, Data, Processes, Stack};
use crate::recorder::{Due, Session, Source};
use crate::runtimes::RuntimeId;
use crate::runtimes::tasks::{ErrandFinder, Interpreter, TaskFrame, TaskWait, WaitKind};
use crate::schema::Header;

const DRAIN_EVERY: Duration = Duration::from_millis(25);
const MOST_RUNTIMES: usize = 64;
/// A read can block for ever on a process's `mmap_lock`.
const PATIENCE: Duration = Duration::from_secs(2);

const STUCK: &str = "tasks are not seen, since a read of the target's memory is stuck";

/// A wait as its reader took it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Awaited {
    pub stack: Stack,
    pub kind: WaitKind,
    pub object: Option<Data>,
    pub name: Option<Arc<str>>,
}

/// One runtime's tasks in one period.
pub struct Sampled {
    pub runtime: RuntimeId,
    pub interpreter: Interpreter,
    pub errand_finder: ErrandFinder,
    pub tracked: Tracked<Arc<Awaited>>,
}

struct Known {
    interpreter: Interpreter,
    errand_finder: ErrandFinder,
    has_ended: bool,
}

pub struct Sampler {
    /// Started for the first runtime that has tasks.
    looker: Option<Sender<Request>>,
    runtimes: FxHashMap<RuntimeId, Known>,
    next_drain: Instant,
    is_stopped: bool,
    blind_spot: Option<String>,
}

impl Default for Sampler {
    fn default() -> Self {
        let (looker, runtimes, is_stopped, blind_spot) = Default::default();
        Self { looker, runtimes, next_drain: Instant::now(), is_stopped, blind_spot }
    }
}

impl Sampler {
    fn send(&self, request: Request) {
        self.looker.iter().zip([request]).for_each(|(looker, request)| drop(looker.send(request)));
    }

    fn follow_runtimes(&mut self, session: &mut Session) {
        let Session { runtimes, processes, .. } = session;
        for (id, Known { has_ended, .. }) in self.runtimes.iter_mut().filter(|it| !it.1.has_ended) {
            *has_ended = !processes.is_current(id.pid, id.space);
            if let Some(looker) = self.looker.as_ref().filter(|_| *has_ended) {
                drop(looker.send(Request::End(*id)));
            }
        }
        for (id, reader) in runtimes.task_readers(processes, |id| self.runtimes.contains_key(&id)) {
            let running = self.runtimes.values().filter(|known| !known.has_ended).count();
            let (interpreter, errand_finder) = (reader.interpreter(), reader.errand_finder());
            self.runtimes.insert(id, Known { interpreter, errand_finder, has_ended: false });
            self.looker = self.looker.take().or_else(|| looker::start().ok());
            if self.looker.is_none() {
                self.blind_spot = Some("tasks are not seen, since no thread can be started".into());
            } else if running >= MOST_RUNTIMES {
                self.blind_spot = Some(format!(
                    "the tasks of only {MOST_RUNTIMES} processes are seen; name fewer"
                ));
            } else {
                self.send(Request::Add(id, reader));
            }
        }
    }

    /// Ends a period. What could not be seen in it goes into `gaps`.
    pub fn take(&mut self, session: &mut Session, gaps: &mut Header) -> Vec<Sampled> {
        self.blind_spot.iter().for_each(|reason| gaps.cannot_judge(reason));
        self.send_sightings(session);
        if self.looker.is_none() {
            return Vec::new();
        }
        let (sender, replies) = mpsc::channel();
        self.send(Request::Take(sender));
        let Ok(replies) = replies.recv_timeout(PATIENCE) else {
            gaps.cannot_judge(STUCK);
            return Vec::new();
        };
        let resolved = |Reply { runtime, tracked, blind_spot }| {
            blind_spot.into_iter().for_each(|reason| gaps.cannot_judge(reason));
            gaps.lose("tasks_beyond_the_limit", tracked.untracked);
            let tracked = resolve(runtime.pid, tracked, &mut session.processes);
            let Known { interpreter, errand_finder, .. } = *self.runtimes.get(&runtime)?;
            Some(Sampled { runtime, interpreter, errand_finder, tracked })
        };
        let sampled = replies.into_iter().filter_map(resolved).collect();
        self.runtimes.retain(|_, known| !known.has_ended);
        sampled
    }

    fn send_sightings(&self, session: &mut Session) {
        if let Some(sightings) = session.runtimes.sightings.as_mut().filter(|it| !it.is_empty()) {
            self.send(Request::Sight(std::mem::take(sightings)));
        }
    }
}

fn resolve(
    pid: u32,
    tracked: Tracked<TaskWait>,
    processes: &mut Processes,
) -> Tracked<Arc<Awaited>> {
    let (mut stacks, mut known) = (FxHashMap::default(), FxHashMap::default());
    let resolved = |span: &Span<TaskWait>| {
        let time = span.time.start;
        let wait = span.wait.as_ref().map(|TaskWait { frames, kind, object, name }| {
            let awaited = known.entry((frames.as_ptr(), *kind, *object)).or_insert_with(|| {
                let stack = stacks.entry(frames.as_ptr()).or_insert_with(|| {
                    let code = |frame: &TaskFrame| match frame {
                        TaskFrame::Address(address) => Some(processes.code_at(pid, time, *address)),
                        TaskFrame::Named(named) => processes.intern_frame(named.clone()),
                    };
                    let codes: Vec<Code> = frames.iter().filter_map(code).collect();
                    processes.intern_stack(&codes)
                });
                let object = (*object != 0).then(|| processes.data_at(pid, time, *object));
                Arc::new(Awaited { stack: stack.clone(), kind: *kind, object, name: name.clone() })
            });
            awaited.clone()
        });
        Span {
            task: span.task,
            time: span.time.clone(),
            wait,
            weight: span.weight,
            is_open: span.is_open,
        }
    };
    let spans = tracked.spans.iter().map(resolved).collect();
    Tracked { spans, sightings: tracked.sightings, untracked: tracked.untracked }
}

impl Source for Sampler {
    fn start(&mut self, session: &mut Session) -> anyhow::Result<()> {
        self.follow_runtimes(session);
        Ok(())
    }

    fn due(&self) -> Due<'_> {
        // Other sources drain often enough to find the first runtime.
        match self.looker {
            Some(_) => Box::pin(sleep_until(self.next_drain)),
            None => Box::pin(std::future::pending()),
        }
    }

    fn drain(&mut self, session: &mut Session) {
        if Instant::now() >= self.next_drain {
            if !self.is_stopped {
                self.follow_runtimes(session);
            }
            self.send_sightings(session);
            self.next_drain = Instant::now() + DRAIN_EVERY;
        }
    }

    fn stop(&mut self, _: &mut Session) {
        self.is_stopped = true;
        self.send(Request::Stop(kernel::now()));
    }
}
