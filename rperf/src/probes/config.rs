//! What the sources tell the loader before the probes' maps are made.

use anyhow::Result;
use bytemuck::Pod;
use rperf_common::settings::{MEMBER_WORDS, MOST_CGROUPS, Settings, scope};

use super::layout;
use crate::exit::bail_usage;
use crate::kernel::bpf;
use crate::kernel::btf::Btf;
use crate::kernel::id_list::possible_cpus;
use crate::targets::{Scope, Target};

/// The user stacks of one purpose that all CPUs together may copy in a window before they sample.
const USER_ALLOWANCE: u32 = 512;

/// A source's options, as far as they are fixed when the probes are loaded.
pub trait Configure {
    fn configure(&self, config: &mut Config, btf: &Btf, target: &Target) -> Result<()>;
}

/// A global that is not set is zero, and a map that is given no length has one element.
#[derive(Default)]
pub struct Config {
    pub(super) globals: Vec<(&'static str, Vec<u8>)>,
    pub(super) lengths: Vec<(&'static str, u32)>,
}

impl Config {
    /// With what all programs share.
    pub(super) fn new(btf: &Btf, target: &Target) -> Result<Self> {
        let (scope, cgroups) = match &target.scope {
            Scope::System => (scope::SYSTEM, 0),
            Scope::Command(_) | Scope::Processes(_) => (scope::PROCESSES, 0),
            Scope::Threads(_) => (scope::THREADS, 0),
            Scope::Cgroups(cgroups) => (scope::CGROUPS, cgroups.len() as u32),
        };
        if cgroups > MOST_CGROUPS {
            bail_usage!("-G takes at most {MOST_CGROUPS} cgroups; name their parent instead");
        }
        let settings = Settings {
            scope,
            cgroups,
            verbose: bpf::is_verbose().into(),
            user_allowance: (USER_ALLOWANCE / target.cpus.len().max(1) as u32).clamp(8, 64),
            layout: layout::layout(btf)?,
            registers: layout::registers(btf)?,
        };
        let mut config = Self::default();
        config.set_global("SETTINGS", &settings);
        config.set_global("PID_NAMESPACE", &bpf::pid_namespace(btf)?);
        config.set_length("CPUS", possible_cpus()?.last().map_or(1, |last| last + 1));
        config.set_length("MEMBERS", if scope == scope::SYSTEM { 1 } else { MEMBER_WORDS });
        Ok(config)
    }

    pub fn set_global(&mut self, name: &'static str, value: &impl Pod) {
        self.globals.push((name, bytemuck::bytes_of(value).to_vec()));
    }

    /// In elements; for a ring, in bytes.
    pub fn set_length(&mut self, map: &'static str, length: u32) {
        self.lengths.push((map, length));
    }
}
