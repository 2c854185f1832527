//! One hardware watchpoint. Its hits arrive among the clock's samples.

use std::io;
use std::os::fd::AsFd;

use anyhow::Result;
use aya::programs::ProgramFd;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use crate::kernel::perf_event::{PerfEvent, Place};
use crate::probes::Probes;
use crate::sources::clock::load_program;

pub const WATCHED_BYTES: u64 = 8;

/// The eBPF program that a hit runs.
pub struct Program(ProgramFd);

impl Program {
    pub fn load(probes: &mut Probes) -> Result<Self> {
        load_program(probes, "rperf_watchpoint").map(Self)
    }

    /// A watchpoint on one word, which is idle until it is given a number of hits.
    pub fn watchpoint(&self, tid: u32, address: u64, sees_reads: bool) -> io::Result<PerfEvent> {
        let mut attr = perf_event_attr { type_: sys::PERF_TYPE_BREAKPOINT, ..Default::default() };
        attr.bp_type = if sees_reads { sys::HW_BREAKPOINT_RW } else { sys::HW_BREAKPOINT_W };
        attr.bp_addr = address;
        attr.bp_len = WATCHED_BYTES;
        attr.sample_period = 1;
        attr.set_disabled(1);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        let event = PerfEvent::open(&attr, Place::Thread { tid, cpu: None }, None)?;
        event.attach_program(self.0.as_fd())?;
        Ok(event)
    }
}
