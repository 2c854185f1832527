//! The folder of downloaded files, which GDB, perf and elfutils share.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use rustix::process::geteuid;

use crate::kernel::folder::{Access, Located};

/// Where the debug file with this build id is kept.
pub fn path_of(build_id: &str) -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    // Under `sudo -E` these are the caller's, whose own tools could not use folders made by root.
    let is_own =
        |path: &PathBuf| path.metadata().ok().is_none_or(|it| it.uid() == geteuid().as_raw());
    let home = || variable("HOME").filter(is_own).or(geteuid().is_root().then(|| "/root".into()));
    let caches =
        || variable("XDG_CACHE_HOME").filter(is_own).or_else(|| Some(home()?.join(".cache")));
    let folder =
        variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")));
    Some(folder?.join(build_id).join("debuginfo"))
}

pub fn keep(build_id: &str, contents: impl Read) -> Result<()> {
    let path = path_of(build_id).context("there is no home folder; set DEBUGINFOD_CACHE_PATH")?;
    let access = Access { caller: None, owner: None, mode: 0o600, makes_folders: true };
    let write = || match access.locate(&path)? {
        Located::Regular(slot) => Ok(slot.replace(contents).map(drop)?),
        Located::Special(_) => bail!("it is not a regular file"),
    };
    write().with_context(|| format!("cannot write {}; set DEBUGINFOD_CACHE_PATH", path.display()))
}
