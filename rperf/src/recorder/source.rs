//! What the recorder asks of a source, and what it gives one to work with.

use std::pin::Pin;

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use rperf_common::lock::FutexCall;
use rperf_common::user_stack::{UserRegisters, UserStack};

use super::gaps::Gaps;
use super::namer::Namer;
use crate::kernel::memory;
use crate::probes::Probes;
use crate::process::{LATEST, Processes, Stack};
use crate::runtimes::Runtimes;
use crate::symbols::Symbols;
use crate::targets::Target;

pub type Due<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

pub trait Source {
    /// Called just before the target starts.
    fn start(&mut self, _session: &mut Session) -> Result<()> {
        Ok(())
    }

    /// Completes when the source needs a drain. It is dropped whenever anything else happens.
    fn due(&self) -> Due<'_> {
        Box::pin(std::future::pending())
    }

    /// Takes in what has arrived. It does a bounded amount of work, never sleeps and reads no
    /// debug info. It is also called when only another source is due.
    fn drain(&mut self, _session: &mut Session) {}

    /// Called once, as the window ends. A last drain follows.
    fn stop(&mut self, _session: &mut Session) {}
}

/// What all sources of one run share.
pub struct Session {
    pub target: Target,
    /// Empty unless a source calls [`Session::follow_processes`].
    pub processes: Processes,
    pub runtimes: Runtimes,
    pub probes: Option<Probes>,
    pub gaps: Gaps,
    pub(super) namer: Namer,
}

impl Session {
    pub fn probes(&mut self) -> Result<&mut Probes> {
        self.probes.as_mut().context("the probes were not loaded")
    }

    /// For a source whose records hold the target's addresses.
    pub fn follow_processes(&mut self) -> Result<()> {
        if !self.processes.is_live() {
            self.processes = Processes::watch(&self.target.scope)?;
        }
        Ok(())
    }

    /// The same, but with no event on a command's threads, where it would add to each context switch.
    pub fn follow_processes_on_cpus(&mut self) -> Result<()> {
        self.processes = Processes::watch_with(&self.target.scope, true)?;
        Ok(())
    }

    pub(super) fn update_processes(&mut self) {
        self.follow_new_cgroups();
        self.processes.update();
        self.detect_runtimes();
        if let Some(probes) = &mut self.probes {
            self.runtimes.poll(&mut self.processes, probes);
        }
    }

    /// Only the probes can: a perf event stays with the cgroup that it was opened on.
    fn follow_new_cgroups(&mut self) {
        let Some(probes) = &mut self.probes else { return };
        let paths = self.target.scope.move_to_successors();
        if !paths.is_empty() {
            let followed = probes.members.watch_cgroups(&mut probes.ebpf, &self.target.scope);
            probes.members.refresh(&self.target.scope);
            self.gaps.note_new_cgroups(&paths, followed);
        }
    }

    fn detect_runtimes(&mut self) {
        let (mut pids, narrow) =
            (self.processes.take_with_new_code(), self.processes.take_32_bit());
        pids.extend(&narrow);
        let Some(probes) = &mut self.probes else { return };
        probes.members.keep_processes(&mut pids, &self.target.scope);
        for pid in narrow.intersection(&pids) {
            self.gaps.note_32_bit(*pid, self.processes.thread_name(*pid).unwrap_or_default());
        }
        pids.into_iter().for_each(|pid| self.runtimes.detect(pid, &mut self.processes, probes));
    }

    pub fn unwind(&mut self, stack: &UserStack) -> Stack {
        self.unwind_in(stack, None)
    }

    /// `wake` is the call with which the thread wakes another, if it does.
    pub fn unwind_in(&mut self, stack: &UserStack, wake: Option<&FutexCall>) -> Stack {
        // This reads a process that is new, whose runtime must be known before its first stack.
        self.processes.space_of(stack.pid, stack.time_ns);
        self.detect_runtimes();
        self.runtimes.unwind(stack, wake, &mut self.processes)
    }

    /// The stack of a thread that is asleep now, with these registers.
    pub fn unwind_sleeper(&mut self, pid: u32, tid: u32, registers: UserRegisters) -> Stack {
        let mut stack = UserStack { time_ns: LATEST, pid, tid, registers, ..Zeroable::zeroed() };
        let room = stack.chunks.as_flattened_mut();
        let bytes = memory::read(pid, tid, registers.sp, room.len()).unwrap_or_default();
        room[..bytes.len()].copy_from_slice(&bytes);
        (stack.start, stack.length) = (registers.sp, bytes.len() as u64);
        self.unwind(&stack)
    }

    /// Queues `job` on the naming thread, where it can name all that has been seen so far. It runs
    /// whether or not its result is awaited.
    pub fn name<T, F>(&mut self, job: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Symbols) -> T + Send + 'static,
    {
        let (snapshot, jits) = (self.processes.snapshot(), self.runtimes.jits.clone());
        self.namer.run(move |symbols| {
            symbols.update(snapshot);
            symbols.update_jits(jits);
            job(symbols)
        })
    }
}
