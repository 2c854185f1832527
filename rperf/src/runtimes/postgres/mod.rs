//! PostgreSQL. Before each wait, a process writes down what it waits for, which is what
//! `pg_stat_activity` shows. The probes read that number from its memory.

mod events;

use std::rc::Rc;

use rperf_common::lock::postgres::{Backend, slots_of};
use rperf_common::lock::{FutexCall, kind};
use rperf_common::user_stack::UserStack;

use self::events::EventNames;
use super::native::Native;
use super::native::waits::{Class, LockType, Use};
use super::runtime::{FutexWait, Runtime};
use crate::kernel::mapped_array::MappedArray;
use crate::probes::Probes;
use crate::process::{Code, LATEST, Processes, SpaceId};
use crate::text::paths::file_name;

struct Postgres {
    pid: u32,
    space: SpaceId,
    names: Rc<EventNames>,
    backends: MappedArray<Backend>,
    /// `None` if there was no room. The probes then go by its parent.
    slot: Option<usize>,
}

pub fn detect(
    pid: u32,
    processes: &mut Processes,
    probes: &mut Probes,
) -> Option<Box<dyn Runtime>> {
    let binary = processes.binaries_of(pid, LATEST).find(|binary| {
        let name = file_name(&processes.binary(*binary).name);
        name.contains("postgres") || name == "postmaster"
    })?;
    let event_pointer = processes.variable_address(pid, binary, "my_wait_event_info")?;
    let backends = MappedArray::<Backend>::open(&probes.ebpf, "BACKENDS").ok()?;
    let is_free = |slot: &usize| backends.get(*slot).is_some_and(|it| it.pid.get() == 0);
    let slot = slots_of(pid).map(|slot| slot as usize).into_iter().find(is_free);
    if let Some(slot) = slot {
        backends[slot].event_pointer.set(event_pointer);
        backends[slot].pid.set(pid);
    }
    probes.cpus.iter().for_each(|cpu| cpu.scheduler.reads_wait_events.set(1));
    let names = EventNames::of(processes.binary(binary));
    Some(Box::new(Postgres { pid, space: processes.space_of(pid, LATEST), names, backends, slot }))
}

impl Postgres {
    fn unlist(&mut self) {
        self.slot.take().into_iter().for_each(|slot| self.backends[slot].pid.set(0));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.unlist();
    }
}

impl Runtime for Postgres {
    fn poll(&mut self, processes: &mut Processes, _: &mut Probes) {
        if self.slot.is_some() && !processes.is_current(self.pid, self.space) {
            self.unlist();
        }
    }

    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        Native.unwind(stack, processes)
    }

    fn classify(&self, wait: &FutexWait) -> Use {
        match wait.kind & kind::POSTGRES {
            0 => Native.classify(wait),
            _ => Use { class: Class::Lock(LockType::Postgres), ..Use::UNKNOWN },
        }
    }

    fn lock_name(&mut self, call: &FutexCall, _: Use, _: &[Code]) -> Option<String> {
        (call.kind & kind::POSTGRES != 0).then(|| self.names.name(call.address as u32))
    }
}
