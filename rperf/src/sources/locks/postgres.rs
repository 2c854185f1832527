//! Turns on the probes for PostgreSQL's locks when one of its processes has been recognised.

use anyhow::Result;
use aya::Ebpf;
use rperf_common::lock::postgres::Backend;

use super::programs;
use crate::kernel::mapped_array::MappedArray;
use crate::kernel::memory;
use crate::kernel::perf_event::PerfEvent;
use crate::recorder::Session;

pub struct PostgresProbes {
    /// `runtimes::postgres` fills it.
    backends: MappedArray<Backend>,
    /// `None` until it has been tried.
    tracepoints: Option<Vec<PerfEvent>>,
}

impl PostgresProbes {
    pub fn open(ebpf: &Ebpf) -> Result<Self> {
        Ok(Self { backends: MappedArray::open(ebpf, "BACKENDS")?, tracepoints: None })
    }

    fn listed(&self) -> impl Iterator<Item = &Backend> {
        self.backends.iter().filter(|backend| backend.pid.get() != 0)
    }

    pub fn attach_if_needed(&mut self, session: &mut Session) -> Result<()> {
        if self.tracepoints.is_none() && self.listed().next().is_some() {
            let cpu = session.target.cpus[0];
            let tracepoints = self.tracepoints.insert(Vec::new());
            *tracepoints = programs::attach_postgres(session.probes()?, cpu)?;
        }
        Ok(())
    }

    /// Tells the probes what each process is waiting for already.
    pub fn note_events(&self) {
        for backend in self.listed() {
            let pid = backend.pid.get();
            let read = |address| {
                Some(u64::from_ne_bytes(memory::read(pid, pid, address, 8)?.try_into().ok()?))
            };
            let event = read(backend.event_pointer.get()).and_then(read);
            backend.found_in.set(event.unwrap_or(0) as u32);
        }
    }

    pub fn forget_events(&self) {
        self.listed().for_each(|backend| backend.found_in.set(0));
    }
}
