//! When each process began and ended, and its command.
//!
//! The times come from the sideband events that are read anyway. Command lines are read from
//! `/proc` on a thread that the capture never waits for. A process that is gone by then, as after a
//! few hundredths of a second, keeps the kernel's short name.

mod lives;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep_until};

use self::lives::{Life, Lives, Program, Started};
use crate::kernel::id_list::IdList;
use crate::kernel::process::{affinity_of, exists, is_alive};
use crate::kernel::{self, memory};
use crate::recorder::{Due, Session, Source};
use crate::targets::{Arguments, Scope, command_line_of, name_of, threads_of};
use crate::trace::Process;
use crate::tracer::source::{Addition, Opened, TraceSource};

/// How often new processes are looked for, once the target has started one.
const POLL_EVERY: Duration = Duration::from_millis(20);
/// The kernel announces an exec before it has set up the arguments. Most of a storm's processes
/// have also ended by this age, and so cost no read.
const LEAST_AGE_NS: u64 = 5_000_000;
const READS_A_POLL: usize = 64;
const MOST_UNREAD: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Options {}

struct Commands {
    lives: Lives,
    /// Oldest first.
    unread: VecDeque<Started>,
    reader: SyncSender<(u32, Arc<Program>)>,
    /// The CPUs that rperf gave a command. They are none for another target.
    given: IdList,
    /// Those that programs such as `taskset` have chosen.
    bound_to: IdList,
    has_started_any: bool,
    next_poll: Instant,
}

pub fn open(session: &mut Session, _: &Options) -> Opened {
    let (scope, spec) = (&session.target.scope, &session.target.spec);
    let mut commands = Commands {
        lives: Lives::default(),
        unread: VecDeque::new(),
        reader: start_reader(spec.saved_arguments).context("cannot start a thread")?,
        given: IdList::default(),
        bound_to: IdList::default(),
        has_started_any: false,
        next_poll: Instant::now(),
    };
    commands.lives.follows_children =
        !matches!(scope, Scope::Threads(_)) && !scope.excludes_children();
    session.processes.keep_life_events();
    commands.adopt(scope);
    if let Scope::Command(pid) = scope {
        commands.given = affinity_of(*pid).unwrap_or_default();
        // It is still a copy of rperf.
        commands.unread.clear();
    }
    Ok(Some(Box::new(commands)))
}

/// The thread ends when the sender is dropped.
fn start_reader(arguments: Arguments) -> std::io::Result<SyncSender<(u32, Arc<Program>)>> {
    /// An exec that was preempted has no arguments yet.
    const PAUSES_MS: [u64; 3] = [0, 4, 16];
    let (reader, queue) = mpsc::sync_channel::<(u32, Arc<Program>)>(READS_A_POLL);
    std::thread::Builder::new().name("rperf-commands".into()).spawn(move || {
        for (pid, program) in queue {
            let read = |pause| {
                std::thread::sleep(Duration::from_millis(pause));
                memory::guarded(pid, move || command_line_of(pid, arguments))
            };
            let words = PAUSES_MS.into_iter().take_while(|_| is_alive(pid)).find_map(read);
            words.into_iter().for_each(|words| drop(program.command_line.set(words)));
        }
    })?;
    Ok(reader)
}

impl Commands {
    fn adopt(&mut self, scope: &Scope) {
        for pid in scope.processes() {
            if let Some(name) = name_of(pid).filter(|_| !self.lives.knows(pid)) {
                let threads = threads_of(pid).into_iter().filter(|tid| is_alive(*tid));
                self.unread.push_back(self.lives.adopt(pid, name, threads.collect()));
            }
        }
    }

    fn request_reads(&mut self) {
        self.unread.retain(|started| self.lives.is_current(started));
        let old_enough = kernel::now().saturating_sub(LEAST_AGE_NS);
        for _ in 0..READS_A_POLL {
            let Some(started) = self.unread.pop_front_if(|it| it.time <= old_enough) else { break };
            if let Some(cpus) = started.was_bound.then(|| affinity_of(started.pid)).flatten() {
                self.bound_to = self.bound_to.iter().chain(cpus.iter()).copied().collect();
            }
            if self.reader.try_send((started.pid, started.program.clone())).is_err() {
                return self.unread.push_front(started);
            }
        }
    }
}

impl Source for Commands {
    fn due(&self) -> Due<'_> {
        match self.has_started_any || !self.unread.is_empty() {
            true => Box::pin(sleep_until(self.next_poll)),
            false => Box::pin(std::future::pending()),
        }
    }

    fn drain(&mut self, session: &mut Session) {
        for event in session.processes.take_life_events() {
            if let Some(started) = self.lives.apply(event) {
                self.has_started_any |=
                    !matches!(session.target.scope, Scope::Command(pid) if pid == started.pid);
                if self.unread.len() >= MOST_UNREAD {
                    self.unread.pop_front();
                }
                self.unread.push_back(started);
            }
        }
        if Instant::now() >= self.next_poll {
            self.next_poll = Instant::now() + POLL_EVERY;
            self.request_reads();
        }
    }
}

impl TraceSource for Commands {
    fn take(&mut self, session: &mut Session, _: Duration) -> Result<Addition> {
        session.processes.update();
        self.drain(session);
        if let Scope::Cgroups(_) = session.target.scope {
            // Processes are moved into a cgroup without an event.
            self.adopt(&session.target.scope);
        }
        let (lives, dropped) = (self.lives.take(), std::mem::take(&mut self.lives.dropped));
        self.lives.retain_running(exists);
        let is_bound = !self.given.is_empty() && !self.bound_to.is_empty();
        let given = if is_bound { &self.bound_to } else { &self.given }.to_vec();
        Ok(Box::new(move |builder| {
            builder.trace.machine.offered_cpus = given;
            let window = builder.trace.schedule.window.clone();
            let process = |Life { pid, parent_tid, span, program }| {
                let (start, end) = (span.start.max(window.start), span.end.min(window.end));
                let words = program.command_line.get().cloned();
                let command = words.unwrap_or_else(|| vec![program.name.clone()]);
                (start <= end).then_some(Process { pid, parent_tid, start, end, command })
            };
            builder.trace.processes = lives.into_iter().filter_map(process).collect();
            builder.trace.header.lose("short_processes", dropped);
        }))
    }
}
