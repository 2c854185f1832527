//! Loads the lock probes and attaches them. All of it goes when [`Probes`] is dropped, or when
//! the process dies: nothing is pinned.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, bail, ensure};
use aya::Ebpf;
use aya::maps::CgroupArray;
use aya::programs::{FEntry, FExit, Iter, RawTracePoint, TracePoint};
use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;
use rperf_common::lock::{ABSENT, MEMBER_WORDS, MOST_CGROUPS, MOST_FRAMES, Settings, scope};

use super::{Options, blind_spots, layout};
use crate::exit::bail_usage;
use crate::kernel::bpf::{self, with_program};
use crate::kernel::btf::Btf;
use crate::kernel::id_list::possible_cpus;
use crate::kernel::perf_event::{PerfEvent, Place};
use crate::kernel::pmu::{Encoding, tracefs::Tracefs};
use crate::target::{Scope, Target};

const OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/lock.o");

/// Room for the tracing and locking functions above a caller.
const FRAMES_OF_LOCKING: u32 = 8;
/// The user stacks of one kind that all CPUs together may copy in a window before they sample.
const USER_ALLOWANCE: u32 = 512;

const ACQUIRING: &str = "mutex_lock mutex_lock_interruptible mutex_lock_killable mutex_trylock ww_mutex_lock \
    ww_mutex_lock_interruptible down_read down_read_interruptible down_read_killable down_read_trylock down_write \
    down_write_killable down_write_trylock";
const RELEASING: &str = "mutex_unlock ww_mutex_unlock up_read up_write";

pub struct Probes {
    pub ebpf: Ebpf,
    pub settings: Settings,
    pub has_silent_spinlocks: bool,
    tracepoints: Vec<PerfEvent>,
}

impl Probes {
    /// Creates the maps. No program runs yet.
    pub fn open(target: &Target, options: &Options, traces_user: bool) -> Result<Self> {
        bpf::require_privileges("watching locks")?;
        let btf = Btf::read()?;
        if options.kernel && !btf.has_tracepoint("contention_begin") {
            bail!("this kernel has no lock contention tracepoints; they need Linux 5.19 or later");
        }
        let (settings, namespace) = (settings(&btf, target, options)?, bpf::pid_namespace(&btf)?);
        let has_silent_spinlocks = options.kernel && blind_spots::are_spinlocks_silent(&btf);
        drop(btf);
        let cpus = possible_cpus()?.last().map_or(1, |last| last + 1);
        let ring_bytes = (4 << 20) * (target.cpus.len() as u32 / 8).clamp(1, 4).next_power_of_two();
        let lengths = [
            ("CPUS", cpus),
            ("LOCKS", 2 * settings.lock_slots),
            ("MEMBERS", if settings.scope == scope::SYSTEM { 1 } else { MEMBER_WORDS }),
            ("USER_SAMPLES", if traces_user { ring_bytes } else { 1 }),
        ];
        let globals = [
            ("SETTINGS", bytemuck::bytes_of(&settings)),
            ("PID_NAMESPACE", bytemuck::bytes_of(&namespace)),
        ];
        Ok(Self {
            ebpf: bpf::open(OBJECT, &globals, &lengths)?,
            settings,
            has_silent_spinlocks,
            tracepoints: Vec::new(),
        })
    }

    fn attach_raw(&mut self, program: &str, tracepoint: &str) -> Result<()> {
        with_program(&mut self.ebpf, program, |program: &mut RawTracePoint| {
            program.load()?;
            program.attach(tracepoint).map(drop)
        })
    }

    pub fn follow(&mut self, scope: &Scope) -> Result<()> {
        match scope {
            Scope::System => Ok(()),
            Scope::Cgroups(cgroups) => {
                let mut array = CgroupArray::try_from(
                    self.ebpf.map_mut("CGROUPS").context("no map of cgroups")?,
                )?;
                Ok(cgroups.iter().zip(0..).try_for_each(|(cgroup, index)| {
                    array.set(index, cgroup.folder.as_raw_fd(), 0)
                })?)
            }
            _ => self.attach_raw("rperf_fork", "sched_process_fork"),
        }
    }

    pub fn attach_kernel(&mut self) -> Result<()> {
        self.attach_raw("rperf_end", "contention_end")?;
        if self.settings.releases != 0 {
            self.attach_raw("rperf_release", "contended_release")?;
        }
        self.attach_raw("rperf_begin", "contention_begin")
    }

    /// The futex call's own tracepoints, so that no program runs for any other system call.
    pub fn attach_futex(&mut self, cpu: u32) -> Result<()> {
        let tracefs = Tracefs::open()?;
        let kernel_types = aya::Btf::from_sys_fs()?;
        with_program(&mut self.ebpf, "rperf_sleepers", |program: &mut Iter| {
            program.load("task", &kernel_types)
        })?;
        drop(kernel_types);
        bpf::release_freed_memory();
        let mut attached = Vec::new();
        for (name, event) in
            [("rperf_futex_out", "sys_exit_futex"), ("rperf_futex_in", "sys_enter_futex")]
        {
            let id = tracefs
                .id("syscalls", event)
                .context("this kernel was built without CONFIG_FTRACE_SYSCALLS")?;
            let mut attr = Encoding::plain(PERF_TYPE_TRACEPOINT, id).attr();
            // The program runs on every CPU from the moment it is attached, with the event off.
            attr.set_disabled(1);
            let event = PerfEvent::open(&attr, Place::Cpu(cpu), None)
                .with_context(|| format!("cannot open {event}"))?;
            let program = with_program(&mut self.ebpf, name, |program: &mut TracePoint| {
                program.load()?;
                Ok(program.fd()?.try_clone()?)
            })?;
            event
                .attach_program(program.as_fd())
                .with_context(|| format!("cannot attach {name}"))?;
            attached.push(event);
        }
        self.tracepoints = attached;
        Ok(())
    }

    /// All or nothing, since a count that misses one way to take a lock would be wrong.
    pub fn attach_acquisitions(&mut self) -> Result<()> {
        ensure!(
            self.settings.layout.mutex_owner != ABSENT,
            "this PREEMPT_RT kernel reports its mutexes and rwsems as rtmutexes"
        );
        let programs = |functions: &'static str| {
            functions
                .split_ascii_whitespace()
                .map(|function| (format!("rperf_{function}"), function))
        };
        let mut attach = || {
            ensure!(
                Btf::read()?.has_function("mutex_lock"),
                "this kernel has no function mutex_lock, as with lockdep"
            );
            let kernel_types = aya::Btf::from_sys_fs()?;
            for (name, function) in programs(ACQUIRING) {
                with_program(&mut self.ebpf, &name, |program: &mut FExit| {
                    program.load(function, &kernel_types)?;
                    program.attach()
                })?;
            }
            for (name, function) in programs(RELEASING) {
                with_program(&mut self.ebpf, &name, |program: &mut FEntry| {
                    program.load(function, &kernel_types)?;
                    program.attach()
                })?;
            }
            Ok(())
        };
        let attached = attach();
        bpf::release_freed_memory();
        if attached.is_err() {
            // Unloading one that was never loaded fails, and is no matter.
            for (name, _) in programs(ACQUIRING) {
                let _ = with_program(&mut self.ebpf, &name, FExit::unload);
            }
            for (name, _) in programs(RELEASING) {
                let _ = with_program(&mut self.ebpf, &name, FEntry::unload);
            }
        }
        attached
    }
}

fn settings(btf: &Btf, target: &Target, options: &Options) -> Result<Settings> {
    let (scope, cgroups) = match &target.scope {
        Scope::System => (scope::SYSTEM, 0),
        Scope::Command(_) | Scope::Processes(_) => (scope::PROCESSES, 0),
        Scope::Threads(_) => (scope::THREADS, 0),
        Scope::Cgroups(cgroups) => (scope::CGROUPS, cgroups.len() as u32),
    };
    if cgroups > MOST_CGROUPS {
        bail_usage!("-G takes at most {MOST_CGROUPS} cgroups; name their parent instead");
    }
    Ok(Settings {
        min_wait_ns: options.min_wait.as_nanos() as u64,
        scope,
        cgroups,
        by_thread: options.by_thread.into(),
        by_cgroup: options.by_cgroup.into(),
        owners: options.holders.into(),
        releases: (options.holders && btf.has_tracepoint("contended_release")).into(),
        wakers: options.holders.into(),
        // A sleeping thread is on no CPU.
        earlier_waits: target.spec.cpus.is_none().into(),
        padding: 0,
        counters: options.counters.into(),
        verbose: bpf::is_verbose().into(),
        lock_slots: options.lock_slots,
        stack_frames: (options.max_stack + FRAMES_OF_LOCKING).min(MOST_FRAMES as u32),
        user_allowance: (USER_ALLOWANCE / target.cpus.len().max(1) as u32).clamp(8, 64),
        layout: layout::layout(btf)?,
        registers: layout::registers(btf)?,
    })
}
