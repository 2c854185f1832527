//! The one eBPF object, and the state that its programs share. All of it goes when [`Probes`] is
//! dropped, or when the process dies: nothing is pinned.

mod config;
mod cpu_rings;
pub mod layout;
mod members;
mod object_file;
mod ring;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::Iter;
use rperf_common::cpu::{Cpu, LOSSES, Loss};
use rperf_common::key::key_of;

pub use self::config::{Config, Configure};
pub use self::cpu_rings::{CpuRings, RingSize};
use self::members::Members;
pub use self::ring::Ring;
use crate::kernel::bpf::{self, with_program};
use crate::kernel::btf::Btf;
use crate::kernel::limits;
use crate::kernel::mapped_array::MappedArray;
use crate::schema::Header;
use crate::targets::Target;

/// For the maps, the programs and the target's binaries. Each CPU takes two more.
const LEAST_FILES: u64 = 128;

const LOSS_NAMES: [(Loss, &str); LOSSES] = [
    (Loss::LockTableFull, "waits_lock_table_full"),
    (Loss::WaitTableFull, "waits_too_many_open"),
    (Loss::StackDropped, "kernel_stacks"),
    (Loss::SiteTableFull, "callers_table_full"),
    (Loss::QueueTableFull, "holders_table_full"),
    (Loss::Recursion, "waits_inside_probe"),
    (Loss::UserStackDropped, "user_stacks"),
    (Loss::AcquisitionDropped, "acquisitions"),
    (Loss::SampleRingFull, "ring_buffer_full"),
    (Loss::ThreadTableFull, "switches_thread_table_full"),
    (Loss::IntervalDropped, "scheduler_intervals"),
    (Loss::OtherNamespace, "outside_pid_namespace"),
];

pub struct Probes {
    pub ebpf: Ebpf,
    pub cpus: MappedArray<Cpu>,
    pub members: Members,
    /// Large, so it is kept only until measuring starts.
    btf: Option<Btf>,
    reported_losses: [u64; LOSSES],
    reported_misses: u64,
}

impl Probes {
    /// Creates the maps, and starts to follow the target. Each source attaches its own programs.
    pub fn load(target: &Target, sources: &[&dyn Configure]) -> Result<Self> {
        limits::require_open_files(LEAST_FILES + 2 * target.cpus.len() as u64)?;
        let btf = Btf::read()?;
        let mut config = Config::new(&btf, target)?;
        sources.iter().try_for_each(|source| source.configure(&mut config, &btf, target))?;
        let globals =
            Vec::from_iter(config.globals.iter().map(|(name, bytes)| (*name, &bytes[..])));
        let object = object_file::for_kernel(&btf);
        let mut ebpf = bpf::open(bytemuck::cast_slice(&object), &globals, &config.lengths)?;
        let cpus = MappedArray::<Cpu>::open(&ebpf, "CPUS")?;
        for (cpu, id) in cpus.iter().zip(0..) {
            cpu.watched.set(target.spec.cpus.as_ref().is_none_or(|cpus| cpus.contains(&id)).into());
            cpu.random.set(key_of(id.into(), crate::kernel::now()));
        }
        let members = Members::follow(&mut ebpf, &target.scope)?;
        let (reported_losses, reported_misses) = Default::default();
        Ok(Self { ebpf, cpus, members, btf: Some(btf), reported_losses, reported_misses })
    }

    pub fn btf(&self) -> Result<&Btf> {
        self.btf.as_ref().context("the kernel's types are dropped once measuring has started")
    }

    pub fn load_task_iterator(&mut self, program: &str) -> Result<()> {
        let types = self.btf()?.with_only(["bpf_iter_task"])?;
        with_program(&mut self.ebpf, program, |program: &mut Iter| program.load("task", &types))
    }

    /// `state` is one of `rperf_common::cpu::state`.
    pub fn set_state(&mut self, state: u32) {
        self.cpus.iter().for_each(|cpu| cpu.state.set(state));
        self.btf = None;
    }

    /// Adds what was lost since the last call.
    pub fn explain(&mut self, header: &mut Header) {
        for (cause, name) in LOSS_NAMES {
            let total = self.cpus.iter().map(|cpu| cpu.lost[cause as usize].get()).sum();
            let reported = std::mem::replace(&mut self.reported_losses[cause as usize], total);
            header.lose(name, total - reported);
        }
        let misses = bpf::program_stats(&self.ebpf).recursion_misses;
        let reported = std::mem::replace(&mut self.reported_misses, misses);
        header.lose("recursion_misses", misses.saturating_sub(reported));
    }
}
