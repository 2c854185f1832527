//! What keeps a thread that is ready from getting a CPU: the hypervisor, and its cgroup's quota.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::Process;
use procfs::{CurrentSI, KernelStats};

use super::id_list::online_cpus;

/// The time that the hypervisor has taken from these CPUs since boot, to the nearest tick.
pub fn steal_ns(cpus: &[u32]) -> Option<u64> {
    let times = KernelStats::current().ok()?.cpu_time;
    let online = online_cpus().ok()?;
    let chosen = online.iter().zip(&times).filter(|(cpu, _)| cpus.contains(cpu));
    chosen.map(|(_, time)| Some(time.steal_ms()? * 1_000_000)).sum()
}

/// A cgroup's limit on CPU time, of version 1 or 2.
#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    /// Below the hierarchy's root.
    pub cgroup: String,
    /// How many CPUs it pays for.
    pub cpus: f64,
    folder: PathBuf,
}

/// Where the CPU controller is mounted.
pub struct CpuController {
    folder: PathBuf,
    /// The cgroup that `folder` stands for.
    root: String,
    is_version_1: bool,
}

impl CpuController {
    pub fn find() -> Option<Self> {
        let mounts = Process::myself().ok()?.mountinfo().ok()?.0;
        let version_1 = (mounts.iter())
            .find(|mount| mount.fs_type == "cgroup" && mount.super_options.contains_key("cpu"));
        let mount = version_1.or_else(|| mounts.iter().find(|it| it.fs_type == "cgroup2"))?;
        let (folder, root) = (mount.mount_point.clone(), mount.root.clone());
        Some(Self { folder, root, is_version_1: version_1.is_some() })
    }

    /// The quotas of a thread's cgroup and of those above it.
    pub fn quotas_of(&self, tid: u32) -> Vec<Quota> {
        let groups = Process::new(tid as i32).and_then(|thread| thread.cgroups());
        let own = groups.into_iter().flatten().find(|group| match self.is_version_1 {
            true => group.controllers.iter().any(|name| name == "cpu"),
            false => group.hierarchy == 0,
        });
        let path = own.map(|group| group.pathname).unwrap_or_default();
        let quota = |cgroup: &Path| {
            let folder = self.folder.join(cgroup.strip_prefix(&self.root).ok()?);
            let read = |file| fs::read_to_string(folder.join(file)).ok();
            let limit = match self.is_version_1 {
                true => read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?,
                false => read("cpu.max")?,
            };
            Some(Quota { cgroup: cgroup.display().to_string(), cpus: cpus_of(&limit)?, folder })
        };
        Path::new(&path).ancestors().filter_map(quota).collect()
    }
}

/// From a quota and its period. No limit is written `max` or -1.
fn cpus_of(limit: &str) -> Option<f64> {
    let mut numbers = limit.split_whitespace().map(|word| word.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()?.filter(|period| *period > 0)? as f64)
}

impl Quota {
    /// For how long the cgroup has been stopped since it was made, summed over CPUs. `None` once
    /// it is gone.
    pub fn throttled_ns(&self) -> Option<u64> {
        let text = fs::read_to_string(self.folder.join("cpu.stat")).ok()?;
        text.lines().find_map(|line| match line.split_once(' ')? {
            ("throttled_time", ns) => ns.parse().ok(),
            ("throttled_usec", us) => us.parse::<u64>().ok()?.checked_mul(1000),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_of_both_versions_are_read() {
        assert_eq!(cpus_of("150000 100000\n"), Some(1.5));
        assert_eq!(cpus_of("50000\n100000\n"), Some(0.5));
        assert_eq!(cpus_of("max 100000\n"), None);
        assert_eq!(cpus_of("-1\n100000\n"), None);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases(512))]

        #[test]
        fn any_text_gives_a_finite_limit_or_none(text in "((max|-?[0-9]{0,21})[ \\n]?){0,3}") {
            proptest::prop_assert!(cpus_of(&text).is_none_or(f64::is_finite));
        }
    }
}
