//! CPU time from the scheduler's accounts, for where a perf clock cannot give it.

use std::path::{Path, PathBuf};

use procfs::{CpuTime, CurrentSI, KernelStats};

use crate::targets::{Scope, Target};

#[derive(Debug)]
pub enum BusyTime {
    /// A perf clock on a CPU also runs while the CPU is idle.
    Cpus(Vec<u32>),
    /// With the children that they have waited for.
    Processes(Vec<u32>),
    /// The root cgroup holds the idle threads too.
    Cgroups(Vec<PathBuf>),
}

impl BusyTime {
    pub fn of(target: &Target) -> Option<Self> {
        match &target.scope {
            Scope::System => Some(Self::Cpus(target.cpus.to_vec())),
            _ if target.spec.cpus.is_some() => None,
            Scope::Command(pid) => Some(Self::Processes(vec![*pid])),
            Scope::Processes(family) => Some(Self::Processes(family.processes())),
            Scope::Cgroups(all) => {
                Some(Self::Cgroups(all.iter().map(|c| c.path.clone()).collect()))
            }
            Scope::Threads(_) => None,
        }
    }

    /// The nanoseconds used so far, by CPU, process or cgroup. One that has gone is left out.
    pub fn read(&self) -> Vec<(u32, u64)> {
        let ticks: Vec<_> = match self {
            Self::Cpus(cpus) => {
                let online = crate::kernel::id_list::online_cpus().unwrap_or_default();
                let times = KernelStats::current().map(|stats| stats.cpu_time).unwrap_or_default();
                let each = online.iter().copied().zip(times.iter().map(busy_ticks));
                each.filter(|(cpu, _)| cpus.contains(cpu)).collect()
            }
            Self::Cgroups(paths) => {
                return (0..)
                    .zip(paths)
                    .filter_map(|(i, path)| Some((i, cgroup_ns(path)?)))
                    .collect();
            }
            Self::Processes(pids) => {
                pids.iter().filter_map(|pid| Some((*pid, process_ticks(*pid)?))).collect()
            }
        };
        let tick_ns = 1_000_000_000 / procfs::ticks_per_second();
        ticks.into_iter().map(|(id, ticks)| (id, ticks * tick_ns)).collect()
    }
}

fn busy_ticks(cpu: &CpuTime) -> u64 {
    cpu.user + cpu.nice + cpu.system + cpu.irq.unwrap_or(0) + cpu.softirq.unwrap_or(0)
}

fn process_ticks(pid: u32) -> Option<u64> {
    let stat = procfs::process::Process::new(pid as i32).ok()?.stat().ok()?;
    (stat.utime + stat.stime).checked_add_signed(stat.cutime + stat.cstime)
}

fn cgroup_ns(folder: &Path) -> Option<u64> {
    let stat = std::fs::read_to_string(folder.join("cpu.stat")).ok()?;
    let usec = stat.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
    usec.parse::<u64>().ok()?.checked_mul(1000)
}
