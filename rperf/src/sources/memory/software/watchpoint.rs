//! One thread's hardware watchpoints. Their hits arrive among the clock's samples.
//!
//! A watchpoint costs its thread time at each hit, and at each context switch, which loads the
//! debug registers. The kernel itself ends both after a few, even if rperf is stopped: a thread's
//! watchpoints are a group of events, led by a counter of its switches that overflows once.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use aya::programs::ProgramFd;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use crate::kernel::now;
use crate::kernel::perf_event::{PerfEvent, PerfTarget};
use crate::probes::Probes;
use crate::sources::clock::load_program;
use crate::sources::memory::write_rate::{Hit, WriteRate};

pub const WATCHED_BYTES: u64 = 8;
const MOST_HITS: usize = 3;
const MOST_SWITCHES: u64 = 8;
const OWN_THREAD: PerfTarget = PerfTarget::Thread { tid: 0, cpu: None };

/// What all watchpoints of a run share.
pub struct Program {
    /// The eBPF program that a hit runs.
    fd: ProgramFd,
    /// The kernel patches its own code whenever the first such counter opens or the last closes.
    _switch_counter: Option<PerfEvent>,
}

impl Program {
    pub fn load(probes: &mut Probes) -> Result<Self> {
        let fd = load_program(probes, "rperf_watchpoint")?;
        Ok(Self { fd, _switch_counter: switch_counter(OWN_THREAD).ok() })
    }
}

pub struct Group {
    pub tid: u32,
    pub watchpoints: Vec<Watchpoint>,
    /// It comes after its members, so that it is closed after them.
    leader: PerfEvent,
    hits: u32,
}

pub struct Watchpoint {
    pub address: u64,
    armed_at: u64,
    hits: Vec<Hit>,
    saw_a_read: bool,
    _event: PerfEvent,
}

impl Group {
    /// It is idle until [`Group::start`].
    pub fn open(tid: u32) -> io::Result<Self> {
        let leader = switch_counter(PerfTarget::Thread { tid, cpu: None })?;
        Ok(Self { tid, watchpoints: Vec::new(), leader, hits: 0 })
    }

    /// A watchpoint must get its allowance of hits only once. Given a second, it traps on every
    /// access on some kernels (seen on 7.3), reports none of them, and so never runs out.
    pub fn watch(&mut self, address: u64, sees_reads: bool, program: &Program) -> io::Result<()> {
        let place = PerfTarget::Thread { tid: self.tid, cpu: None };
        let mut attr = attributes(address, sees_reads);
        attr.sample_period = 1;
        // The kernel blames the leader if its thread has exited since it was opened.
        let event = PerfEvent::open(&attr, place, Some(&self.leader))
            .map_err(|error| switch_counter(place).err().unwrap_or(error))?;
        event.attach_program(program.fd.as_fd())?;
        let (armed_at, hits) = (now(), Vec::new());
        event.refresh(MOST_HITS as i32)?;
        self.watchpoints.push(Watchpoint {
            address,
            armed_at,
            hits,
            saw_a_read: false,
            _event: event,
        });
        Ok(())
    }

    pub fn start(&self) {
        // This fails only for a thread that has exited.
        let _ = self.leader.refresh(1);
    }

    pub fn note_hit(&mut self, address: u64, time: u64, is_read: bool) {
        let is_hit = |it: &&mut Watchpoint| it.address == address && it.armed_at <= time;
        if let Some(watchpoint) = self.watchpoints.iter_mut().find(is_hit) {
            watchpoint.hits.push(Hit { time, ordinal: self.hits });
            watchpoint.saw_a_read |= is_read;
            self.hits += 1;
        }
    }

    /// How often the thread was switched out while it was watched, and whether that ended it.
    pub fn switches(&self) -> (u64, bool) {
        let mut count = [0];
        let _ = self.leader.read(&mut count);
        (count[0], count[0] >= MOST_SWITCHES)
    }
}

impl Watchpoint {
    pub fn is_used_up(&self) -> bool {
        self.hits.len() >= MOST_HITS
    }

    pub fn saw_only_writes(&self) -> bool {
        !self.hits.is_empty() && !self.saw_a_read
    }

    /// `ended_early` means that the kernel disarmed it, at some time after its last hit.
    pub fn add_to(&self, rate: &mut WriteRate, hit_ns: f64, ended_early: bool) {
        let end = self.hits.last().filter(|_| ended_early).map_or_else(now, |hit| hit.time);
        match self.is_used_up() {
            true => rate.add_used_up(&self.hits, hit_ns),
            false => rate.add_complete(self.hits.len(), end - self.armed_at),
        }
    }
}

/// How long a hit takes on this machine, in nanoseconds. It watches a word of rperf's own.
pub fn time_a_hit() -> io::Result<f64> {
    static WORD: AtomicU64 = AtomicU64::new(0);
    let event = PerfEvent::open(&attributes(WORD.as_ptr() as u64, false), OWN_THREAD, None)?;
    event.enable()?;
    let mut times = [(); 15].map(|()| {
        let start = now();
        std::hint::black_box(&WORD).store(start, Ordering::Relaxed);
        now() - start
    });
    times.sort_unstable();
    Ok(times[times.len() / 2] as f64)
}

fn attributes(address: u64, sees_reads: bool) -> perf_event_attr {
    let mut attr = perf_event_attr { type_: sys::PERF_TYPE_BREAKPOINT, ..Default::default() };
    attr.bp_type = if sees_reads { sys::HW_BREAKPOINT_RW } else { sys::HW_BREAKPOINT_W };
    attr.bp_addr = address;
    attr.bp_len = WATCHED_BYTES;
    attr.set_disabled(1);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

fn switch_counter(place: PerfTarget) -> io::Result<PerfEvent> {
    let mut attr = perf_event_attr { type_: sys::PERF_TYPE_SOFTWARE, ..Default::default() };
    attr.config = sys::PERF_COUNT_SW_CONTEXT_SWITCHES.into();
    attr.sample_period = MOST_SWITCHES;
    attr.set_disabled(1);
    PerfEvent::open(&attr, place, None)
}
