//! The eBPF programs, and the events that run them.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{MapData, PerCpuArray, RingBuf};
use aya::programs::{self, ProgramFd};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rperf_common::c2c::Sample;

use crate::decode::Architecture;
use crate::kernel::bpf;
use crate::kernel::btf::Btf;
use crate::kernel::perf_event::{PerfEvent, Place};
use crate::target::{Scope, Target};

static OBJECT: &[u8] =
    aya::include_bytes_aligned!(concat!(env!("CARGO_MANIFEST_DIR"), "/bpf/c2c.o"));

/// How long the reader may be kept off the CPU before samples are lost.
const RING_HOLDS: Duration = Duration::from_millis(500);
const RING_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=1 << 25;
pub const WATCHED_BYTES: u64 = 8;

pub struct Probe {
    clocks: Vec<PerfEvent>,
    ring: RingBuf<MapData>,
    counts: PerCpuArray<MapData, u64>,
    on_watchpoint: ProgramFd,
    _ebpf: Ebpf,
}

impl Probe {
    pub fn open(target: &Target, architecture: Architecture, period: Duration) -> Result<Self> {
        bpf::require_privileges("rperf c2c")?;
        let namespace = bpf::pid_namespace(&Btf::read()?)?;
        let words = architecture.register_words() as u32;
        let globals = [
            ("PID_NAMESPACE", bytemuck::bytes_of(&namespace)),
            ("REGISTER_WORDS", bytemuck::bytes_of(&words)),
        ];
        let held = RING_HOLDS.div_duration_f64(period) as u64 * target.cpus.len() as u64;
        let bytes =
            (held * size_of::<Sample>() as u64).clamp(*RING_BYTES.start(), *RING_BYTES.end());
        let mut ebpf =
            bpf::open(OBJECT, &globals, &[("SAMPLES", bytes.next_power_of_two() as u32)])?;
        let mut load = |name| -> Result<ProgramFd> {
            bpf::with_program(&mut ebpf, name, |program: &mut programs::PerfEvent| {
                program.load()?;
                Ok(program.fd()?.try_clone()?)
            })
        };
        let (on_clock, on_watchpoint) = (load("on_clock")?, load("on_watchpoint")?);
        let mut map =
            |name| ebpf.take_map(name).with_context(|| format!("the eBPF object has no {name}"));
        Ok(Self {
            clocks: open_clocks(target, period, &on_clock)?,
            ring: map("SAMPLES")?.try_into()?,
            counts: map("COUNTS")?.try_into()?,
            on_watchpoint,
            _ebpf: ebpf,
        })
    }

    pub fn start(&self, scope: &Scope) -> Result<()> {
        // A command's clock has started at its exec.
        if matches!(scope, Scope::Command(_)) {
            return Ok(());
        }
        self.clocks.iter().try_for_each(PerfEvent::enable).context("cannot start the CPU clock")
    }

    pub fn stop(&mut self) {
        self.clocks.clear();
    }

    /// Replaces `batch` with the samples that have come, in order of time.
    pub fn take(&mut self, batch: &mut Vec<Sample>) {
        batch.clear();
        // A limit, because the samples could come as fast as they are read.
        while batch.len() < *RING_BYTES.end() as usize / size_of::<Sample>()
            && let Some(record) = self.ring.next()
        {
            batch.extend(bytemuck::try_pod_read_unaligned::<Sample>(&record));
        }
        batch.sort_unstable_by_key(|sample| sample.time);
    }

    pub fn count(&self, index: u32) -> u64 {
        self.counts.get(&index, 0).map_or(0, |cpus| cpus.iter().sum())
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
        event.attach_program(self.on_watchpoint.as_fd())?;
        Ok(event)
    }
}

fn open_clocks(target: &Target, period: Duration, program: &ProgramFd) -> Result<Vec<PerfEvent>> {
    let mut attr = perf_event_attr { type_: sys::PERF_TYPE_SOFTWARE, ..Default::default() };
    attr.config = sys::PERF_COUNT_SW_CPU_CLOCK.into();
    attr.sample_period = period.as_nanos() as u64;
    attr.set_disabled(1);
    attr.set_exclude_idle(1);
    attr.set_inherit(target.scope.follows_children().into());
    attr.set_enable_on_exec(matches!(target.scope, Scope::Command(_)).into());
    let places = target.places(false);
    let mut clocks = Vec::new();
    for place in &places {
        let opened = PerfEvent::open(&attr, *place, None)
            .and_then(|clock| clock.attach_program(program.as_fd()).map(|()| clock));
        match opened {
            Ok(clock) => clocks.push(clock),
            // The thread has just exited, or the CPU has just gone offline.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV)) => {}
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => anyhow::bail!(
                "sampling this target takes {} open files, which is over the limit; raise it with `ulimit -n`, or use -a",
                places.len()
            ),
            Err(error) => {
                return Err(error).context("cannot sample the CPU clock (see `rperf doctor`)");
            }
        }
    }
    Ok(clocks)
}
