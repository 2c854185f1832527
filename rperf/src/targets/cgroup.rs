//! Version 2 cgroups, by the names that people give them.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::exit::bail_usage;

pub struct Cgroup {
    pub path: PathBuf,
    pub folder: File,
}

impl Cgroup {
    /// `name` is a path below the hierarchy's root, or the full path of the folder.
    pub fn open(name: &str) -> Result<Self> {
        let root =
            root().context("no cgroup version 2 hierarchy is mounted; mount one, or use -p")?;
        let name = Path::new(name.trim());
        let path = root.join(name.strip_prefix(&root).or(name.strip_prefix("/")).unwrap_or(name));
        if !path.join("cgroup.procs").exists() {
            bail_usage!(
                "{} is not a cgroup; a process's own is in /proc/PID/cgroup",
                path.display()
            );
        }
        let folder =
            File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path, folder })
    }

    pub fn threads(&self) -> Vec<u32> {
        let lists = tree(&self.path)
            .into_iter()
            .flat_map(|path| fs::read_to_string(path.join("cgroup.threads")));
        lists.flat_map(|list| list.lines().flat_map(str::parse).collect::<Vec<u32>>()).collect()
    }
}

/// The id and name of every cgroup that is in sight.
pub fn names() -> Vec<(u64, String)> {
    let Some(root) = root() else { return Vec::new() };
    let name = |path: PathBuf| {
        Some((
            path.metadata().ok()?.ino(),
            format!("/{}", path.strip_prefix(&root).ok()?.display()),
        ))
    };
    tree(&root).into_iter().filter_map(name).collect()
}

fn root() -> Option<PathBuf> {
    let mounts = procfs::process::Process::myself().ok()?.mountinfo().ok()?;
    mounts.into_iter().find(|mount| mount.fs_type == "cgroup2").map(|mount| mount.mount_point)
}

fn tree(top: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    [top.into()].into_iter().chain(folders.flat_map(|folder| tree(&folder.path()))).collect()
}
