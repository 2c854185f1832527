//! A cgroup of a test's own, of version 1 or 2.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{in_guest, needs, needs_root, skip};

const ROOT: &str = "/sys/fs/cgroup";

/// It is removed when it is dropped, so its processes must have ended by then.
pub struct Cgroup {
    folder: PathBuf,
    is_version_1: bool,
}

impl Cgroup {
    fn new(controller: &str, name: &str) -> Result<Self> {
        needs_root()?;
        let (version_1, version_2) = (Path::new(ROOT).join(controller), PathBuf::from(ROOT));
        let is_version_1 = version_1.join("tasks").exists();
        needs(is_version_1 || version_2.join("cgroup.controllers").exists(), "cgroups")?;
        let parent = if is_version_1 { version_1 } else { version_2 };
        Self::below(&parent, name, is_version_1)
    }

    fn below(parent: &Path, name: &str, is_version_1: bool) -> Result<Self> {
        let folder = parent.join(format!("rperf-{name}-{}", std::process::id()));
        fs::create_dir(&folder)?;
        Ok(Self { folder, is_version_1 })
    }

    /// One of version 2, which `-G` can name.
    pub fn watchable(name: &str) -> Result<Self> {
        needs_root()?;
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mount = mounts.lines().find(|line| line.contains(" cgroup2 rw"));
        match mount.and_then(|line| line.split(' ').nth(1)) {
            Some(root) => Self::below(Path::new(root), name, false),
            None => skip("needs a writable cgroup version 2 hierarchy"),
        }
    }

    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn add(&self, pid: u32) -> Result<()> {
        Ok(fs::write(self.folder.join("cgroup.procs"), pid.to_string())?)
    }

    pub fn with_quota(percent_of_a_cpu: u32) -> Result<Self> {
        if in_guest() {
            fs::write(Path::new(ROOT).join("cgroup.subtree_control"), "+cpu")?;
        }
        let group = Self::new("cpu", &format!("cpu{percent_of_a_cpu}"))?;
        let limit = group.file("cpu.cfs_quota_us", "cpu.max");
        needs(limit.exists(), "the CPU controller of cgroups")?;
        fs::write(limit, (1000 * percent_of_a_cpu).to_string())?;
        Ok(group)
    }

    pub fn with_freezer() -> Result<Self> {
        Self::new("freezer", "freezer")
    }

    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        let states = if self.is_version_1 { ["THAWED", "FROZEN"] } else { ["0", "1"] };
        Ok(fs::write(self.file("freezer.state", "cgroup.freeze"), states[usize::from(is_frozen)])?)
    }

    /// The words of a command that runs `program` in it. The program's arguments may follow.
    pub fn running(&self, program: impl AsRef<OsStr>) -> Vec<OsString> {
        let shell = ["sh", "-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#].map(OsString::from);
        shell.into_iter().chain([self.folder.clone().into(), program.as_ref().into()]).collect()
    }

    fn file(&self, of_version_1: &str, of_version_2: &str) -> PathBuf {
        self.folder.join(if self.is_version_1 { of_version_1 } else { of_version_2 })
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.folder);
    }
}
