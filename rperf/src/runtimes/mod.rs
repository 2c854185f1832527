//! What rperf knows of the runtimes that programs are built on, a folder for each.

pub mod native;
mod runtime;

use std::collections::BTreeSet;

use rperf_common::lock::FutexCall;
use rperf_common::user_stack::UserStack;
use rustc_hash::FxHashMap;

use self::native::waits::Use;
use self::native::{Native, frames::symbol_frame};
use self::runtime::{FutexWait, Runtime};
use crate::probes::Probes;
use crate::process::{LATEST, Processes, SpaceId, Stack};
use crate::report::Header;

/// Looks at a process of the target, at first and whenever it has mapped more code.
type Detector = fn(pid: u32, &mut Processes, &mut Probes) -> Option<Box<dyn Runtime>>;

/// The first that recognises a process serves it. Any other process is native.
const DETECTORS: &[Detector] = &[];

const MOST_REMEMBERED_USES: usize = 16_384;

pub struct Runtimes {
    detected: FxHashMap<SpaceId, (u32, Box<dyn Runtime>)>,
    native: Native,
    /// Most waits repeat a stack, and matching names is the dear part of classifying one.
    uses: FxHashMap<(Stack, u32, u32, Option<String>), Use>,
    /// Of the processes that have gone.
    blind_spots: BTreeSet<String>,
}

impl Default for Runtimes {
    fn default() -> Self {
        let (detected, uses, blind_spots) = Default::default();
        Self { detected, native: Native, uses, blind_spots }
    }
}

impl Runtimes {
    pub fn detect(&mut self, pid: u32, processes: &mut Processes, probes: &mut Probes) {
        let space = processes.space_of(pid, LATEST);
        if !self.detected.contains_key(&space)
            && processes.binaries_of(pid, LATEST).next().is_some()
            && let Some(runtime) =
                DETECTORS.iter().find_map(|detect| detect(pid, processes, probes))
        {
            self.detected.insert(space, (pid, runtime));
        }
    }

    /// Drops the runtimes of the processes that have exited or called exec.
    pub fn release_ended(&mut self, processes: &mut Processes) {
        let ended = self.detected.extract_if(|space, (pid, _)| !processes.is_current(*pid, *space));
        self.blind_spots.extend(ended.flat_map(|(_, (_, runtime))| runtime.blind_spots()));
    }

    fn of(&mut self, space: SpaceId) -> &mut dyn Runtime {
        match self.detected.get_mut(&space) {
            Some((_, runtime)) => runtime.as_mut(),
            None => &mut self.native,
        }
    }

    pub fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Stack {
        let frames = self.of(processes.space_of(stack.pid, stack.time_ns)).unwind(stack, processes);
        processes.intern_stack(&frames)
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
        let frames: Vec<_> = stack.iter().map(|code| symbol_frame(processes, *code)).collect();
        let wait =
            FutexWait { frames: &frames, kind: call.kind, value, variable: key.3.as_deref() };
        let found = self.of(data.space).classify(&wait);
        if self.uses.len() >= MOST_REMEMBERED_USES {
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
