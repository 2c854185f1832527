//! What rperf knows of the runtimes that programs are built on, a folder for each.

mod async_rust;
pub mod go;
pub mod jit;
mod jvm;
pub mod kernel;
pub mod native;
mod postgres;
mod python;
mod runtime;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rperf_common::lock::{FutexCall, FutexSleeper};
use rperf_common::user_stack::UserStack;
use rustc_hash::FxHashMap;

use self::jit::Jits;
use self::native::Native;
use self::native::waits::Use;
pub use self::runtime::Activity;
use self::runtime::{FutexWait, Runtime};
use crate::probes::Probes;
use crate::process::{Code, LATEST, NamedFrame, Processes, SpaceId, Stack};
use crate::schema::Header;

/// Looks at a process of the target, at first and whenever it has mapped more code.
type Detector = fn(pid: u32, &mut Processes, &mut Probes) -> Option<Box<dyn Runtime>>;

/// The first that recognises a process serves it. Any other process is native.
const DETECTORS: &[Detector] = &[postgres::detect, jvm::detect, python::detect, go::detect];

const MOST_REMEMBERED: usize = 16_384;
const POLL_EVERY: Duration = Duration::from_millis(20);

pub struct Runtimes {
    detected: FxHashMap<SpaceId, (u32, Box<dyn Runtime>)>,
    native: Native,
    pub jits: Jits,
    /// Most waits repeat a stack, and matching names is the dear part of classifying one.
    uses: FxHashMap<(Stack, u32, u32, Option<String>), Use>,
    activities: FxHashMap<Stack, Activity>,
    next_poll: Instant,
    /// Of native processes, and of those that have gone.
    blind_spots: BTreeSet<String>,
}

impl Default for Runtimes {
    fn default() -> Self {
        let (detected, jits, uses, activities, blind_spots) = Default::default();
        Self {
            detected,
            native: Native,
            jits,
            uses,
            activities,
            next_poll: Instant::now(),
            blind_spots,
        }
    }
}

impl Runtimes {
    pub fn detect(&mut self, pid: u32, processes: &mut Processes, probes: &mut Probes) {
        let space = processes.space_of(pid, LATEST);
        if self.detected.contains_key(&space) || processes.binaries_of(pid, LATEST).next().is_none()
        {
            return;
        }
        // An earlier program under this id must first take back what it told the probes.
        for (_, earlier) in self.detected.values_mut().filter(|(other, _)| *other == pid) {
            earlier.poll(processes, probes);
        }
        if let Some(runtime) = DETECTORS.iter().find_map(|detect| detect(pid, processes, probes)) {
            self.detected.insert(space, (pid, runtime));
        }
    }

    pub fn poll(&mut self, processes: &mut Processes, probes: &mut Probes) {
        if !self.detected.is_empty() && Instant::now() >= self.next_poll {
            self.detected.values_mut().for_each(|(_, runtime)| runtime.poll(processes, probes));
            self.next_poll = Instant::now() + POLL_EVERY;
        }
    }

    /// Drops the runtimes of the processes that have exited or called exec.
    pub fn release_ended(&mut self, processes: &mut Processes) {
        self.jits.retain(|pid, space| processes.is_current(pid, space));
        let ended = self.detected.extract_if(|space, (pid, _)| !processes.is_current(*pid, *space));
        self.blind_spots.extend(ended.flat_map(|(_, (_, runtime))| runtime.blind_spots()));
    }

    pub fn go_processes(&self) -> impl Iterator<Item = (u32, SpaceId, &go::Go)> {
        self.detected.iter().filter_map(|(space, (pid, runtime))| {
            Some((*pid, *space, (&**runtime as &dyn std::any::Any).downcast_ref()?))
        })
    }

    fn of(&mut self, space: SpaceId) -> &mut dyn Runtime {
        match self.detected.get_mut(&space) {
            Some((_, runtime)) => runtime.as_mut(),
            None => &mut self.native,
        }
    }

    /// `wake` is the call with which the thread wakes another, if it does.
    pub fn unwind(
        &mut self,
        stack: &UserStack,
        wake: Option<&FutexCall>,
        processes: &mut Processes,
    ) -> Stack {
        if async_rust::is_worker(stack.comm) {
            self.blind_spots.insert(async_rust::BLIND_SPOT.into());
        }
        let space = processes.space_of(stack.pid, stack.time_ns);
        let frames = match wake {
            Some(call) => self.of(space).unwind_waker(stack, call, processes),
            None => self.of(space).unwind(stack, processes),
        };
        let is_generated = |code: &Code| matches!(code, Code::Unknown { .. });
        if frames.iter().any(is_generated) && !self.detected.contains_key(&space) {
            self.jits.notice(space, stack.pid);
        }
        processes.intern_stack(&frames)
    }

    /// The stack of the lock's holder, if the probes read that along with this one.
    pub fn holder(&mut self, stack: &UserStack, processes: &mut Processes) -> Option<Stack> {
        let frames =
            self.of(processes.space_of(stack.pid, stack.time_ns)).holder(stack, processes)?;
        Some(processes.intern_stack(&frames))
    }

    /// A stack's functions, leaf first, as far as they are known without debug info.
    pub fn frames(
        &mut self,
        space: SpaceId,
        stack: &[Code],
        processes: &Processes,
    ) -> Vec<NamedFrame> {
        let runtime = self.of(space);
        let frames: Vec<_> =
            stack.iter().flat_map(|code| runtime.frames(*code, processes)).collect();
        if frames.iter().any(async_rust::is_executor) {
            self.blind_spots.insert(async_rust::BLIND_SPOT.into());
        }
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
        let found = self.of(space).activity(&frames);
        if self.activities.len() >= MOST_REMEMBERED {
            self.activities.clear();
        }
        self.activities.insert(stack.clone(), found);
        found
    }

    pub fn lock_name(
        &mut self,
        space: SpaceId,
        call: &FutexCall,
        stack: &[Code],
    ) -> Option<String> {
        self.of(space).lock_name(call, stack)
    }

    /// By its id in the process's own pid namespace.
    pub fn owner(&mut self, space: SpaceId, sleeper: &FutexSleeper) -> Option<u32> {
        self.of(space).owner(sleeper)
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
        let found = self.of(data.space).classify(&wait);
        if self.uses.len() >= MOST_REMEMBERED {
            self.uses.clear();
        }
        self.uses.insert(key, found);
        found
    }

    pub fn explain(&self, header: &mut Header) {
        let running = self.detected.values().flat_map(|(_, runtime)| runtime.blind_spots());
        self.blind_spots.iter().cloned().chain(running).for_each(|warning| header.warn(warning));
    }
}
