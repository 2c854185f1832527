//! Where the checkout, the build products and the shared cache are.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use rperf_tests::{checkout as root, target, which};

pub fn home() -> PathBuf {
    env::home_dir().unwrap_or_else(target)
}

/// Downloads and tools, shared by all of this user's checkouts.
pub fn cache() -> PathBuf {
    env::var_os("XDG_CACHE_HOME")
        .filter(|folder| !folder.is_empty())
        .map_or_else(|| home().join(".cache"), PathBuf::from)
        .join("rperf")
}

/// Keeps other xtasks away from `name` in the cache until the returned file is dropped.
pub fn lock(name: &str) -> Result<File> {
    let folder = cache().join("locks");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let file = File::create(folder.join(name))?;
    file.lock()?;
    Ok(file)
}

/// The cache's folder `name`, which `fill` makes on first use. An interrupted `fill` leaves nothing.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache().join(name);
    let _lock = lock(name)?;
    if !folder.exists() {
        let scratch = tempfile::tempdir_in(cache())?;
        let partial = scratch.path().join(name);
        fs::create_dir(&partial)?;
        fill(&partial)?;
        fs::rename(&partial, &folder)?;
    }
    Ok(folder)
}

/// What `folder` holds, sorted. A missing folder is empty.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let mut entries =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    entries.sort();
    Ok(entries)
}

/// Every file at or under `path`, sorted.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path.to_owned()]);
    }
    let mut found = Vec::new();
    // A link may lead nowhere.
    for entry in entries(path)?.into_iter().filter(|entry| entry.exists()) {
        found.extend(files(&entry)?);
    }
    Ok(found)
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
