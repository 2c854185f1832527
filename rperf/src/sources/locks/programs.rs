//! Loads and attaches the lock probes' programs.

use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use aya::programs::{FEntry, FExit, RawTracePoint, TracePoint};
use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;

use super::options::Options;
use crate::kernel::bpf::{attach_raw, with_program};
use crate::kernel::perf_event::{PerfEvent, PerfTarget};
use crate::kernel::pmu::{Encoding, tracefs::Tracefs};
use crate::probes::Probes;

const ACQUIRING: &str = "mutex_lock mutex_lock_interruptible mutex_lock_killable mutex_trylock ww_mutex_lock \
    ww_mutex_lock_interruptible down_read down_read_interruptible down_read_killable down_read_trylock down_write \
    down_write_killable down_write_trylock";
const RELEASING: &str = "mutex_unlock ww_mutex_unlock up_read up_write";

pub fn attach_kernel(probes: &mut Probes, options: &Options) -> Result<()> {
    attach_raw(&mut probes.ebpf, "rperf_end", "contention_end")?;
    if options.follows_releases(probes.btf()?) {
        attach_raw(&mut probes.ebpf, "rperf_release", "contended_release")?;
    }
    attach_raw(&mut probes.ebpf, "rperf_begin", "contention_begin")
}

/// The programs stay attached for as long as the returned events are open.
pub fn attach_user(probes: &mut Probes, cpu: u32) -> Result<Vec<PerfEvent>> {
    probes.load_task_iterator("rperf_sleepers")?;
    if probes.btf()?.has_tracepoint("flock_lock_inode") {
        with_program(&mut probes.ebpf, "rperf_file_lock", |program: &mut RawTracePoint| {
            program.load()?;
            let tracepoints = ["signal_deliver", "flock_lock_inode", "posix_lock_inode"];
            tracepoints.iter().try_for_each(|name| program.attach(name).map(drop))
        })?;
    }
    attach_to_calls(probes, "rperf_futex_in", &["futex"], cpu)
}

/// Closing each event takes a grace period, so these are attached only once a server is seen.
pub fn attach_postgres(probes: &mut Probes, cpu: u32) -> Result<Vec<PerfEvent>> {
    const CALLS: &[&str] = if cfg!(target_arch = "x86_64") {
        &["epoll_wait", "epoll_pwait"]
    } else {
        &["epoll_pwait"]
    };
    attach_raw(&mut probes.ebpf, "rperf_set_latch", "signal_generate")?;
    attach_to_calls(probes, "rperf_epoll_in", CALLS, cpu)
}

/// Attaches `begin` to the start of each call, and the program that ends a wait to its end. These
/// are the calls' own tracepoints, so that no program runs for any other system call.
fn attach_to_calls(
    probes: &mut Probes,
    begin: &str,
    calls: &[&str],
    cpu: u32,
) -> Result<Vec<PerfEvent>> {
    let (tracefs, mut attached) = (Tracefs::open()?, Vec::new());
    for (name, side) in [("rperf_futex_out", "exit"), (begin, "enter")] {
        let program = with_program(&mut probes.ebpf, name, |program: &mut TracePoint| {
            if program.fd().is_err() {
                program.load()?;
            }
            Ok(program.fd()?.try_clone()?)
        })?;
        for event in calls.iter().map(|call| format!("sys_{side}_{call}")) {
            let id = tracefs
                .id("syscalls", &event)
                .context("this kernel was built without CONFIG_FTRACE_SYSCALLS")?;
            let mut attr = Encoding::plain(PERF_TYPE_TRACEPOINT, id).attr();
            // The program runs on every CPU from the moment it is attached, with the event off.
            attr.set_disabled(1);
            let event = PerfEvent::open(&attr, PerfTarget::Cpu(cpu), None)
                .with_context(|| format!("cannot open {event}"))?;
            event
                .attach_program(program.as_fd())
                .with_context(|| format!("cannot attach {name}"))?;
            attached.push(event);
        }
    }
    Ok(attached)
}

/// All or nothing, since a count that misses one way to take a lock would be wrong.
pub fn attach_acquisitions(probes: &mut Probes) -> Result<()> {
    let btf = probes.btf()?;
    ensure!(
        btf.offset("mutex.owner").is_some(),
        "this PREEMPT_RT kernel reports its mutexes and rwsems as rtmutexes"
    );
    ensure!(
        btf.has_function("mutex_lock"),
        "this kernel has no function mutex_lock, as with lockdep"
    );
    let kernel_types =
        btf.with_only([ACQUIRING, RELEASING].into_iter().flat_map(str::split_ascii_whitespace))?;
    let programs = |functions: &'static str| {
        functions.split_ascii_whitespace().map(|function| (format!("rperf_{function}"), function))
    };
    let mut attach = || {
        for (name, function) in programs(ACQUIRING) {
            with_program(&mut probes.ebpf, &name, |program: &mut FExit| {
                program.load(function, &kernel_types)?;
                program.attach()
            })?;
        }
        for (name, function) in programs(RELEASING) {
            with_program(&mut probes.ebpf, &name, |program: &mut FEntry| {
                program.load(function, &kernel_types)?;
                program.attach()
            })?;
        }
        Ok(())
    };
    let attached = attach();
    if attached.is_err() {
        // Unloading one that was never loaded fails, and is no matter.
        for (name, _) in programs(ACQUIRING) {
            let _ = with_program(&mut probes.ebpf, &name, FExit::unload);
        }
        for (name, _) in programs(RELEASING) {
            let _ = with_program(&mut probes.ebpf, &name, FEntry::unload);
        }
    }
    attached
}
