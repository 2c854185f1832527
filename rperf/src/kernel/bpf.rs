//! Loading the embedded eBPF objects, with failures told in one sentence.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail};
use aya::programs::{Iter, Program, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use bytemuck::Pod;
use rperf_common::pid_namespace::PidNamespace;
use rustix::process::chroot;
use rustix::thread::{CapabilitySet, UnshareFlags, capabilities, unshare_unsafe};

use super::btf::Btf;

/// The inode numbers of the initial namespaces are the same in every kernel.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
const INITIAL_USER_NAMESPACE: u64 = 0xEFFF_FFFD;

/// Capabilities in a user namespace count for nothing with BPF.
fn is_in_user_namespace() -> bool {
    fs::metadata("/proc/self/ns/user").is_ok_and(|own| own.ino() != INITIAL_USER_NAMESPACE)
}

pub fn is_privileged() -> bool {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    !is_in_user_namespace()
        && (held.contains(CapabilitySet::SYS_ADMIN)
            || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON))
}

pub fn require_privileges(command: &str) -> Result<()> {
    if is_in_user_namespace() {
        bail!(
            "{command} cannot load eBPF programs in a user namespace, such as a rootless container's; run it on the host with sudo"
        );
    }
    if !is_privileged() {
        bail!(
            "{command} needs root (or CAP_BPF and CAP_PERFMON) to load eBPF programs; run it with sudo"
        );
    }
    Ok(())
}

/// Turns on `-v`: the messages of aya and of the programs, and the verifier's log in errors.
pub fn be_verbose() {
    let _ = env_logger::Builder::new().parse_filters("debug,aya_obj=info").try_init();
}

pub fn is_verbose() -> bool {
    log::log_enabled!(log::Level::Debug)
}

/// The value of the global that the probes' `task` module reads.
pub fn pid_namespace(btf: &Btf) -> Result<PidNamespace> {
    let inode = fs::metadata("/proc/self/ns/pid").map_or(INITIAL_PID_NAMESPACE, |own| own.ino());
    let ids = PidNamespace {
        task_pid: btf.required_offset("task_struct.pid")?,
        task_tgid: btf.required_offset("task_struct.tgid")?,
        ..PidNamespace::default()
    };
    if inode == INITIAL_PID_NAMESPACE {
        return Ok(ids);
    }
    Ok(PidNamespace {
        inode: inode as u32,
        task_leader: btf.required_offset("task_struct.group_leader")?,
        task_thread_pid: btf.required_offset("task_struct.thread_pid")?,
        pid_level: btf.required_offset("pid.level")?,
        pid_numbers: btf.required_offset("pid.numbers")?,
        upid_size: btf.size_of("upid").context("this kernel has no struct upid; upgrade rperf")?,
        upid_namespace: btf.required_offset("upid.ns")?,
        namespace_inode: btf.required_offset("pid_namespace.ns.inum")?,
        ..ids
    })
}

/// Creates an object's maps, with its read-only globals and the lengths of its maps set. The
/// object must be aligned to eight bytes. Programs are loaded one by one afterwards.
pub fn open(object: &[u8], globals: &[(&str, &[u8])], map_lengths: &[(&str, u32)]) -> Result<Ebpf> {
    let mut loader = loader_without_kernel_types();
    loader.btf(None).allow_unsupported_maps();
    // aya loads a refused program again for its log. With no level at all, that try fails with
    // EINVAL and hides the cause.
    loader.verifier_log_level(if is_verbose() {
        VerifierLogLevel::default()
    } else {
        VerifierLogLevel::STATS
    });
    for (name, value) in globals {
        loader.override_global(name, *value, true);
    }
    for (name, length) in map_lengths {
        loader.map_max_entries(name, *length);
    }
    let mut ebpf =
        loader.load(object).context("the kernel refused rperf's eBPF maps (see `rperf doctor`)")?;
    if is_verbose() {
        forward_log(&mut ebpf);
    }
    Ok(ebpf)
}

/// aya parses the kernel's BTF if it can open it, which would be most of rperf's peak memory, and
/// the object has no CO-RE relocations that need it. So the loader is made on a thread whose own
/// root folder has no `/sys`. Without the right to change roots, that only costs the parsing.
fn loader_without_kernel_types<'a>() -> EbpfLoader<'a> {
    let make = || {
        // SAFETY: this thread ends at once, and goes on sharing the table of open files.
        let _ = unsafe { unshare_unsafe(UnshareFlags::FS) }.and_then(|()| chroot("/proc/self"));
        EbpfLoader::new()
    };
    std::thread::scope(|scope| scope.spawn(make).join().expect("making a loader does not panic"))
}

fn forward_log(ebpf: &mut Ebpf) {
    if let Ok(mut logger) = aya_log::EbpfLogger::init(ebpf) {
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(50)).await;
                logger.flush();
            }
        });
    }
}

/// Runs `action` (load, attach) on a program of type `P`, such as `aya::programs::PerfEvent`.
pub fn with_program<'a, P: 'a, T>(
    ebpf: &'a mut Ebpf,
    name: &str,
    action: impl FnOnce(&'a mut P) -> Result<T, ProgramError>,
) -> Result<T>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    let program =
        ebpf.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))?;
    action(program.try_into()?).map_err(|error| refusal(name, error))
}

pub fn attach_raw(ebpf: &mut Ebpf, program: &str, tracepoint: &str) -> Result<()> {
    with_program(ebpf, program, |program: &mut RawTracePoint| {
        program.load()?;
        program.attach(tracepoint).map(drop)
    })
}

/// Runs a loaded task iterator, and returns the records that it wrote.
pub fn iterate<T: Pod>(ebpf: &mut Ebpf, program: &str) -> Result<Vec<T>> {
    let link = with_program(ebpf, program, |program: &mut Iter| {
        let link = program.attach()?;
        program.take_link(link)
    })?;
    let mut records = Vec::new();
    link.into_file()?.read_to_end(&mut records)?;
    Ok(records.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}

fn refusal(name: &str, error: ProgramError) -> anyhow::Error {
    match error {
        ProgramError::LoadError { io_error, .. }
            if io_error.raw_os_error() == Some(libc::EPERM) =>
        {
            anyhow!(
                "this machine's policy (lockdown, seccomp or a security module) refuses the eBPF program {name}"
            )
        }
        ProgramError::LoadError { io_error, .. } if !is_verbose() => {
            anyhow!(
                "the kernel rejected the eBPF program {name} ({io_error}); -v shows the verifier's log"
            )
        }
        error => anyhow::Error::new(error).context(format!("cannot use the eBPF program {name}")),
    }
}

/// What the kernel has counted for an object's loaded programs.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgramStats {
    /// Events skipped because the program was already running on that CPU.
    pub recursion_misses: u64,
    /// Zero unless `kernel.bpf_stats_enabled` is on.
    pub run_time_ns: u64,
}

pub fn program_stats(ebpf: &Ebpf) -> ProgramStats {
    let loaded = ebpf.programs().filter_map(|(_, program)| program.fd().ok());
    loaded.filter_map(|fd| fd_info(fd.as_fd()).ok()).fold(ProgramStats::default(), |sum, info| {
        let field = |key| {
            info.lines()
                .find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
                .unwrap_or(0u64)
        };
        ProgramStats {
            recursion_misses: sum.recursion_misses + field("recursion_misses:"),
            run_time_ns: sum.run_time_ns + field("run_time_ns:"),
        }
    })
}

fn fd_info(fd: BorrowedFd) -> io::Result<String> {
    fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd()))
}
