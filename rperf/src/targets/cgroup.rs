//! Version 2 cgroups, by the names that people give them.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::exit::bail_usage;
use crate::kernel::cgroup::{Hierarchy, children};

pub struct Cgroup {
    pub path: PathBuf,
    pub folder: File,
}

impl Cgroup {
    /// `name` is a path as `/proc` gives it or from the hierarchy's root, or the folder's full path.
    pub fn open(name: &str) -> Result<Self> {
        let hierarchy = Hierarchy::version_2()
            .context("no cgroup version 2 hierarchy is mounted; mount one, or use -p")?;
        let name = Path::new(name.trim());
        let from_root = Path::new("/").join(name);
        let in_full = hierarchy.tops().filter(|top| name.starts_with(top)).map(|_| name.into());
        let as_in_proc = hierarchy.place_of(&from_root).map(|place| place.folder);
        let below_top =
            hierarchy.tops().map(|top| top.join(name.strip_prefix("/").unwrap_or(name)));
        let paths = Vec::from_iter(in_full.chain(as_in_proc).chain(below_top));
        let Some(path) = paths.iter().find(|path| path.join("cgroup.procs").exists()).cloned()
        else {
            bail_usage!(
                "{} is not a cgroup; a process's own is in /proc/PID/cgroup",
                paths[0].display()
            );
        };
        let folder =
            File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path, folder })
    }

    /// The folder of a new cgroup that has taken this one's name, as at each restart of a service.
    pub fn successor(&self) -> Option<File> {
        let is_new = fs::metadata(&self.path).ok()?.ino() != self.folder.metadata().ok()?.ino();
        is_new.then(|| File::open(&self.path).ok())?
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
    let hierarchy = Hierarchy::version_2();
    let Some(root) = hierarchy.as_ref().and_then(|it| it.tops().next()) else { return Vec::new() };
    let name = |path: PathBuf| {
        Some((path.metadata().ok()?.ino(), format!("/{}", path.strip_prefix(root).ok()?.display())))
    };
    tree(root).into_iter().filter_map(name).collect()
}

fn tree(top: &Path) -> Vec<PathBuf> {
    [top.into()].into_iter().chain(children(top).flat_map(|folder| tree(&folder))).collect()
}
