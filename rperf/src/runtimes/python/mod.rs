//! CPython: Python frames among the native ones, the GIL, the locks of `threading`, and asyncio.

mod asyncio;
mod containers;
mod detect;
mod layout;
mod library;
mod line_table;
mod objects;
mod stacks;
mod waits;

use aya::maps::{HashMap, MapData};
use rperf_common::python::{Interpreter, found};
use rperf_common::user_stack::UserStack;

pub use self::detect::detect;
use self::stacks::{COLLECTING, GIL, PAUSED, Stacks};
use super::native::Native;
use super::native::waits::Use;
use super::runtime::{Activity, FutexWait, Runtime};
use super::tasks::TaskReader;
use crate::probes::Probes;
use crate::process::{Code, LATEST, NamedFrame, Processes, SpaceId};

const GREENLETS: &str = "the target runs gevent or eventlet, whose own locks block no thread and are not \
    seen; gevent's monitor thread shows what greenlets wait for";

const TRIO: &str = "the target runs Trio, whose tasks and their locks are not seen; \
    trio.abc.Instrument shows what they wait for";

const MUSL: &str = "the target's Python runs on musl, where waits for the GIL are not told from waits for \
    the program's own locks; `py-spy record --gil` shows what holds the GIL";

struct Python {
    pid: u32,
    space: SpaceId,
    stacks: Stacks,
    /// The probes have its layout.
    is_described: bool,
    asyncio: asyncio::Search,
    is_on_musl: bool,
}

fn interpreters(
    probes: &mut Probes,
) -> Option<HashMap<&mut MapData, u32, [u8; size_of::<Interpreter>()]>> {
    HashMap::try_from(probes.ebpf.map_mut("INTERPRETERS")?).ok()
}

impl Runtime for Python {
    fn poll(&mut self, processes: &mut Processes, probes: &mut Probes) {
        if self.is_described && !processes.is_current(self.pid, self.space) {
            self.is_described = false;
            interpreters(probes).iter_mut().for_each(|table| drop(table.remove(&self.pid)));
        }
    }

    fn tasks(&mut self, processes: &Processes) -> Option<Box<dyn TaskReader>> {
        Some(Box::new(self.asyncio.tasks(self.pid, &self.stacks.heap, processes)?))
    }

    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        let native = Native.unwind(stack, processes);
        let python = match stack.python.found {
            found::NOTHING if stack.time_ns == LATEST => self.stacks.of_sleeper(stack.tid),
            found::NOTHING => Vec::new(),
            _ => stack.python.own.as_slice().to_vec(),
        };
        let state = match stack.python.found {
            found::OWN_AND_GIL_HOLDER => Some(GIL),
            found::OWN_COLLECTING => Some(COLLECTING),
            found::OWN_PAUSED => Some(PAUSED),
            _ => None,
        };
        self.stacks.merge(&native, &python, state, processes)
    }

    fn classify(&self, wait: &FutexWait) -> Use {
        waits::classify(wait, Native.classify(wait), &self.stacks.interpreter_path)
    }

    fn activity(&self, frames: &[NamedFrame]) -> Activity {
        waits::activity(frames)
    }

    /// A waiter for the GIL gives up and asks again every few milliseconds, so the thread that
    /// releases it is there for next to none of the waiting.
    fn holder(&mut self, waiter: &UserStack, processes: &mut Processes) -> Option<Vec<Code>> {
        (waiter.python.found == found::OWN_AND_GIL_HOLDER)
            .then(|| self.stacks.merge(&[], waiter.python.gil_holder.as_slice(), None, processes))
    }

    fn blind_spots(&self) -> Vec<String> {
        let spots = [
            (self.stacks.has_greenlets, GREENLETS),
            (self.stacks.has_trio, TRIO),
            (self.is_on_musl, MUSL),
        ];
        spots.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect()
    }
}
