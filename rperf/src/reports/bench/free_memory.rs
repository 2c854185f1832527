//! How much memory a benchmark may take without pushing anything else out.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use procfs::process::Process;
use procfs::{Current, Meminfo};

/// Bytes, and the words that say whose limit that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Room(pub u64, pub &'static str);

pub fn room() -> Result<Room> {
    let meminfo = Meminfo::current().context("cannot read /proc/meminfo")?;
    let machine = Room(meminfo.mem_available.unwrap_or(meminfo.mem_free), "on this machine");
    let cgroup = in_own_cgroups().map(|bytes| Room(bytes, "under the cgroup's memory limit"));
    Ok(cgroup.map_or(machine, |cgroup| cgroup.min(machine)))
}

fn in_own_cgroups() -> Option<u64> {
    let myself = Process::myself().ok()?;
    let (cgroups, mounts) = (myself.cgroups().ok()?.0, myself.mountinfo().ok()?);
    let rooms = mounts.iter().filter_map(|mount| {
        let cgroup = cgroups.iter().find(|cgroup| match mount.fs_type.as_str() {
            "cgroup2" => cgroup.hierarchy == 0,
            "cgroup" if mount.super_options.contains_key("memory") => {
                cgroup.controllers.iter().any(|name| name == "memory")
            }
            _ => false,
        })?;
        let below_mount = Path::new(&cgroup.pathname).strip_prefix(&mount.root).ok()?;
        in_cgroup(&mount.mount_point, below_mount)
    });
    rooms.min()
}

/// The least room in a cgroup and those above it, of version 1 or 2. Cached files count as room.
fn in_cgroup(mount: &Path, cgroup: &Path) -> Option<u64> {
    let room = |folder: &Path| {
        let read = |name: &str| fs::read_to_string(mount.join(folder).join(name)).ok();
        let number = |name: &str| read(name)?.trim().parse::<u64>().ok();
        let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"].map(number);
        let limit = limits.into_iter().flatten().min()?;
        let (used, prefix) = match number("memory.current") {
            Some(used) => (used, ""),
            None => (number("memory.usage_in_bytes")?, "total_"),
        };
        let stat = read("memory.stat").unwrap_or_default();
        let cached = stat.lines().filter_map(|line| {
            let (key, bytes) = line.strip_prefix(prefix)?.split_once(' ')?;
            bytes.parse::<u64>().ok().filter(|_| matches!(key, "active_file" | "inactive_file"))
        });
        Some(limit.saturating_sub(used.saturating_sub(cached.sum())))
    };
    cgroup.ancestors().filter_map(room).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room_with(files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("a/b")).unwrap();
        files.iter().for_each(|(name, text)| fs::write(mount.path().join(name), text).unwrap());
        in_cgroup(mount.path(), Path::new("a/b"))
    }

    #[test]
    fn a_parents_limit_counts_and_cached_files_do_not() {
        let unlimited = [("a/b/memory.max", "max\n"), ("a/b/memory.current", "10\n")];
        assert_eq!(room_with(&unlimited), None);
        let parent = [
            ("a/memory.max", "1000\n"),
            ("a/memory.current", "700\n"),
            ("a/memory.stat", "anon 500\ninactive_file 150\nactive_file 50\n"),
        ];
        assert_eq!(room_with(&[&unlimited[..], &parent].concat()), Some(500));
        let version_1 = [
            ("a/b/memory.limit_in_bytes", "1000\n"),
            ("a/b/memory.usage_in_bytes", "700\n"),
            ("a/b/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n"),
        ];
        assert_eq!(room_with(&version_1), Some(400));
    }
}
