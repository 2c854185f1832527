//! What rperf knows of the runtimes that programs are built on, a folder for each.

mod async_rust;
pub mod go;
pub mod jit;
pub mod jvm;
pub mod kernel;
pub mod native;
mod node;
mod postgres;
mod python;
mod runtime;
pub mod task_log;
pub mod tasks;
mod tokio;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rperf_common::lock::{FutexCall, FutexSleeper};
use rperf_common::user_stack::UserStack;
use rustc_hash::FxHashMap;

use self::go::probe_sites::SemaphoreProbes;
use self::jit::Jits;
use self::native::Native;
use self::native::waits::Use;
pub use self::runtime::Activity;
use self::runtime::{FutexWait, Runtime};
use self::task_log::{ProbedLog, Sighting};
use self::tasks::TaskReader;
use crate::cache::Cache;
use crate::probes::Probes;
use crate::process::{Code, LATEST, NamedFrame, Processes, SpaceId, Stack};
use crate::schema::Header;

/// Looks at a process of the target, at first and whenever it has mapped more code.
type Detector = fn(pid: u32, &mut Processes, &mut Probes) -> Option<Box<dyn Runtime>>;

/// Each that recognises a process serves it, in this order. Any other process is native.
const DETECTORS: &[Detector] =
    &[postgres::detect, jvm::detect, python::detect, node::detect, go::detect, tokio::detect];

const MOST_REMEMBERED: usize = 16_384;
const POLL_EVERY: Duration = Duration::from_millis(20);

/// One runtime of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeId {
    pub pid: u32,
    pub space: SpaceId,
    detector: usize,
}

type Detected = (RuntimeId, Box<dyn Runtime>);

pub struct Runtimes {
    /// None of the lists is empty.
    detected: FxHashMap<SpaceId, Vec<Detected>>,
    native: Native,
    /// Only while tasks are traced. The tasks' source empties it.
    pub sightings: Option<Vec<(RuntimeId, Sighting)>>,
    pub probed_waits: ProbedLog,
    pub jits: Jits,
    /// Most waits repeat a stack, and matching names is the dear part of classifying one.
    uses: Cache<(Stack, u32, u32, Option<String>), Use, MOST_REMEMBERED>,
    activities: Cache<Stack, Activity, MOST_REMEMBERED>,
    next_poll: Instant,
    has_unread_futures: bool,
    /// Of native processes, and of those that have gone.
    blind_spots: BTreeSet<String>,
}

impl Default for Runtimes {
    fn default() -> Self {
        let (detected, jits, uses, activities, blind_spots) = Default::default();
        Self {
            detected,
            native: Native,
            sightings: None,
            probed_waits: ProbedLog::default(),
            jits,
            uses,
            activities,
            next_poll: Instant::now(),
            has_unread_futures: false,
            blind_spots,
        }
    }
}

impl Runtimes {
    pub fn detect(&mut self, pid: u32, processes: &mut Processes, probes: &mut Probes) {
        let space = processes.space_of(pid, LATEST);
        if processes.binaries_of(pid, LATEST).next().is_none() {
            return;
        }
        // An earlier program under this id must first take back what it told the probes.
        for (_, earlier) in self.all().filter(|(id, _)| id.pid == pid && id.space != space) {
            earlier.poll(processes, probes);
        }
        for (detector, detect) in DETECTORS.iter().enumerate() {
            let id = RuntimeId { pid, space, detector };
            if !self.each(space).any(|(known, _)| *known == id)
                && let Some(runtime) = detect(pid, processes, probes)
            {
                let runtimes = self.detected.entry(space).or_default();
                runtimes.push((id, runtime));
                runtimes.sort_by_key(|(id, _)| id.detector);
            }
        }
    }

    pub fn poll(&mut self, processes: &mut Processes, probes: &mut Probes) {
        if !self.detected.is_empty() && Instant::now() >= self.next_poll {
            self.all().for_each(|(_, runtime)| runtime.poll(processes, probes));
            self.next_poll = Instant::now() + POLL_EVERY;
        }
    }

    /// Drops the runtimes of the processes that have exited or called exec.
    pub fn release_ended(&mut self, processes: &mut Processes) {
        self.jits.retain(|pid, space| processes.is_current(pid, space));
        let ended =
            self.detected.extract_if(|space, all| !processes.is_current(all[0].0.pid, *space));
        let ended = ended.flat_map(|(_, all)| all);
        self.blind_spots.extend(ended.flat_map(|(_, runtime)| runtime.blind_spots()));
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Detected> {
        self.detected.values_mut().flatten()
    }

    fn each(&mut self, space: SpaceId) -> impl Iterator<Item = &mut Detected> {
        self.detected.get_mut(&space).into_iter().flatten()
    }

    /// The runtime that `code` falls to.
    fn of(
        &mut self,
        space: SpaceId,
        code: Option<Code>,
        processes: &Processes,
    ) -> &mut dyn Runtime {
        let Some(runtimes) = self.detected.get_mut(&space) else { return &mut self.native };
        let owns = |(_, runtime): &Detected| code.is_some_and(|code| runtime.owns(code, processes));
        let owner = runtimes[1..].iter().position(owns).map_or(0, |after_first| after_first + 1);
        runtimes[owner].1.as_mut()
    }

    /// The readers of those runtimes of running processes that are not known yet.
    pub fn task_readers(
        &mut self,
        processes: &Processes,
        is_known: impl Fn(RuntimeId) -> bool,
    ) -> Vec<(RuntimeId, Box<dyn TaskReader>)> {
        let new =
            self.all().filter(|(id, _)| !is_known(*id) && processes.is_current(id.pid, id.space));
        new.filter_map(|(id, runtime)| Some((*id, runtime.tasks(processes)?))).collect()
    }

    /// The same for the places at which tasks sleep on semaphores.
    pub fn semaphore_probes(
        &mut self,
        processes: &Processes,
        is_known: impl Fn(RuntimeId) -> bool,
    ) -> Vec<(RuntimeId, Result<SemaphoreProbes, String>)> {
        let new =
            self.all().filter(|(id, _)| !is_known(*id) && processes.is_current(id.pid, id.space));
        new.filter_map(|(id, runtime)| Some((*id, runtime.semaphore_probes(processes)?))).collect()
    }

    fn reads_futures(&mut self, space: SpaceId) -> bool {
        self.each(space).any(|(_, runtime)| runtime.runs_futures())
    }

    fn note_running_task(&mut self, space: SpaceId, stack: &UserStack) {
        let Some((sightings, runtimes)) = self.sightings.as_mut().zip(self.detected.get(&space))
        else {
            return;
        };
        for (id, runtime) in runtimes {
            if let Some(address) = runtime.running_task(stack) {
                sightings.push((*id, Sighting { tid: stack.tid, time: stack.time_ns, address }));
            }
        }
    }

    /// `wake` is the call with which the thread wakes another, if it does.
    pub fn unwind(
        &mut self,
        stack: &UserStack,
        wake: Option<&FutexCall>,
        processes: &mut Processes,
    ) -> Stack {
        let space = processes.space_of(stack.pid, stack.time_ns);
        self.has_unread_futures |= async_rust::is_worker(stack.comm) && !self.reads_futures(space);
        self.note_running_task(space, stack);
        let leaf = processes.code_at(stack.pid, stack.time_ns, stack.registers.ip);
        let runtime = self.of(space, Some(leaf), processes);
        let frames = match wake {
            Some(call) => runtime.unwind_waker(stack, call, processes),
            None => runtime.unwind(stack, processes),
        };
        let is_generated = |code: &Code| matches!(code, Code::Unknown { .. });
        if frames.iter().any(is_generated) && self.each(space).all(|(_, it)| it.runs_futures()) {
            self.jits.notice(space, stack.pid);
        }
        processes.intern_stack(&frames)
    }

    /// The stack of the lock's holder, if the probes read that along with this one.
    pub fn holder(&mut self, stack: &UserStack, processes: &mut Processes) -> Option<Stack> {
        let space = processes.space_of(stack.pid, stack.time_ns);
        let frames = self.each(space).find_map(|(_, runtime)| runtime.holder(stack, processes))?;
        Some(processes.intern_stack(&frames))
    }

    /// A stack's functions, leaf first, as far as they are known without debug info.
    pub fn frames(
        &mut self,
        space: SpaceId,
        stack: &[Code],
        processes: &Processes,
    ) -> Vec<NamedFrame> {
        let named = |code: &Code| self.of(space, Some(*code), processes).frames(*code, processes);
        let frames: Vec<_> = stack.iter().flat_map(named).collect();
        self.has_unread_futures |=
            frames.iter().any(async_rust::is_executor) && !self.reads_futures(space);
        frames
    }

    /// What a thread with this user stack does, running or asleep.
    pub fn activity(&mut self, space: SpaceId, stack: &Stack, processes: &Processes) -> Activity {
        if !self.detected.contains_key(&space) {
            return Activity::Program;
        }
        if let Some(known) = self.activities.get(stack) {
            return *known;
        }
        let frames = self.frames(space, stack, processes);
        let found = (self.each(space).map(|(_, runtime)| runtime.activity(&frames)))
            .find(|activity| *activity != Activity::Program)
            .unwrap_or(Activity::Program);
        self.activities.put(stack.clone(), found);
        found
    }

    pub fn lock_name(
        &mut self,
        space: SpaceId,
        call: &FutexCall,
        used_as: Use,
        stack: &[Code],
    ) -> Option<String> {
        self.each(space).find_map(|(_, runtime)| runtime.lock_name(call, used_as, stack))
    }

    /// By its id in the process's own pid namespace.
    pub fn owner(&mut self, space: SpaceId, sleeper: &FutexSleeper) -> Option<u32> {
        self.each(space).find_map(|(_, runtime)| runtime.owner(sleeper))
    }

    /// What a thread of `pid` that made `call` from `stack` waits for.
    pub fn classify(
        &mut self,
        (pid, time): (u32, u64),
        call: &FutexCall,
        stack: &Stack,
        processes: &mut Processes,
    ) -> Use {
        let data = processes.data_at(pid, time, call.address);
        // Only small values and the top bit tell anything; the rest are counters and ids.
        let value = call.value & 1 << 31 | call.value.min(3);
        let key = (stack.clone(), call.kind, value, processes.variable_symbol(&data));
        if let Some(known) = self.uses.get(&key) {
            return *known;
        }
        let frames = self.frames(data.space, stack, processes);
        let wait =
            FutexWait { frames: &frames, kind: call.kind, value, variable: key.3.as_deref() };
        let leaf = stack.iter().copied().find(|code| !matches!(code, Code::Kernel(_)));
        let found = self.of(data.space, leaf, processes).classify(&wait);
        self.uses.put(key, found);
        found
    }

    pub fn explain(&self, header: &mut Header) {
        if self.has_unread_futures {
            header.cannot_judge(async_rust::BLIND_SPOT);
        }
        let running =
            self.detected.values().flatten().flat_map(|(_, runtime)| runtime.blind_spots());
        self.blind_spots.iter().cloned().chain(running).for_each(|warning| header.warn(warning));
    }
}
