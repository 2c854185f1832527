//! What keeps a thread that is ready from getting a CPU: the hypervisor, and its cgroups.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use procfs::{CurrentSI, KernelStats};

use super::cgroup::Hierarchy;
use super::id_list::{IdList, online_cpus};

/// Time that went to no task, to the nearest tick.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unused {
    pub idle_ns: u64,
    /// Taken by the hypervisor.
    pub steal_ns: u64,
}

/// Each CPU's totals since boot, when they were read.
#[derive(Default)]
pub struct CpuTotals(BTreeMap<u32, Unused>);

impl CpuTotals {
    pub fn read() -> Self {
        let (Ok(stats), Ok(online)) = (KernelStats::current(), online_cpus()) else {
            return Self::default();
        };
        let times = stats.cpu_time.iter().map(|time| Unused {
            idle_ns: (time.idle_ms() + time.iowait_ms().unwrap_or(0)) * 1_000_000,
            steal_ns: time.steal_ms().unwrap_or(0) * 1_000_000,
        });
        Self(online.iter().copied().zip(times).collect())
    }

    /// Reads them again, and sums their growth over `cpus`. `None` if one of those was offline.
    pub fn advance(&mut self, cpus: &[u32]) -> Option<Unused> {
        let before = std::mem::replace(self, Self::read());
        cpus.iter().try_fold(Unused::default(), |sum, cpu| {
            let (before, after) = (before.0.get(cpu)?, self.0.get(cpu)?);
            Some(Unused {
                idle_ns: sum.idle_ns + after.idle_ns.saturating_sub(before.idle_ns),
                steal_ns: sum.steal_ns + after.steal_ns.saturating_sub(before.steal_ns),
            })
        })
    }
}

/// A cgroup's limit on CPU time, of version 1 or 2.
#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    /// Below the hierarchy's root.
    pub cgroup: String,
    /// How many CPUs it pays for.
    pub cpus: f64,
    folder: PathBuf,
    /// At the last reading.
    throttled_ns: u64,
}

/// The quotas that have been found over some threads.
pub struct Quotas {
    hierarchy: Option<Hierarchy>,
    pub known: Vec<Quota>,
    /// Whether a thread was in a cgroup that no mount shows, so that its quota is unknown.
    pub is_any_hidden: bool,
}

impl Quotas {
    pub fn none_yet() -> Self {
        let hierarchy = Hierarchy::with_controller("cpu");
        Self { hierarchy, known: Vec::new(), is_any_hidden: false }
    }

    /// Adds the quotas of a thread's cgroup and of those above it. Returns their indices.
    pub fn find(&mut self, tid: u32) -> Vec<usize> {
        let Some(hierarchy) = &self.hierarchy else { return Vec::new() };
        let place = hierarchy.path_of(tid).map(|path| hierarchy.place_of(&path));
        self.is_any_hidden |= place == Some(None);
        let index_of = |(folder, name): (&Path, &Path)| {
            self.known.iter().position(|known| known.folder == folder).or_else(|| {
                self.known.push(Quota::read(folder, name, hierarchy.is_version_1())?);
                Some(self.known.len() - 1)
            })
        };
        place.iter().flatten().flat_map(|place| place.ancestors()).filter_map(index_of).collect()
    }
}

impl Quota {
    fn read(folder: &Path, name: &Path, is_version_1: bool) -> Option<Self> {
        let read = |file| fs::read_to_string(folder.join(file)).ok();
        let cpus = cpus_of(&match is_version_1 {
            true => read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?,
            false => read("cpu.max")?,
        })?;
        let cgroup = name.display().to_string();
        let mut quota = Self { cgroup, cpus, folder: folder.into(), throttled_ns: 0 };
        quota.newly_throttled_ns();
        Some(quota)
    }

    /// For how long the cgroup was stopped since it was found or the last call, summed over CPUs.
    /// `None` once it is gone.
    pub fn newly_throttled_ns(&mut self) -> Option<u64> {
        let text = fs::read_to_string(self.folder.join("cpu.stat")).ok()?;
        let total = text.lines().find_map(|line| match line.split_once(' ')? {
            ("throttled_time", ns) => ns.parse().ok(),
            ("throttled_usec", us) => us.parse::<u64>().ok()?.checked_mul(1000),
            _ => None,
        })?;
        // A cgroup that was made again counts from zero.
        Some(total.checked_sub(std::mem::replace(&mut self.throttled_ns, total)).unwrap_or(total))
    }
}

/// From a quota and its period. No limit is written `max` or -1.
fn cpus_of(limit: &str) -> Option<f64> {
    let mut numbers = limit.split_whitespace().map(|word| word.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()?.filter(|period| *period > 0)? as f64)
}

pub struct Cpusets(Option<Hierarchy>);

impl Cpusets {
    pub fn find() -> Self {
        Self(Hierarchy::with_controller("cpuset"))
    }

    /// The CPUs that a thread's cpuset allows. `None` without one in sight.
    pub fn of(&self, tid: u32) -> Option<IdList> {
        let hierarchy = self.0.as_ref()?;
        let file = match hierarchy.is_version_1() {
            true => "cpuset.effective_cpus",
            false => "cpuset.cpus.effective",
        };
        // In version 2, a cgroup that lacks the controller has no such file and goes by its parent.
        let read = |(folder, _): (&Path, _)| fs::read_to_string(folder.join(file)).ok();
        hierarchy.place_of(&hierarchy.path_of(tid)?)?.ancestors().find_map(read)?.parse().ok()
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
