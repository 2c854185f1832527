//! The versions of Go, Python and Node that the tests watch, and that Debian does not have.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;
use rperf_tests::{FREE_THREADED_PYTHON, NEWER_PYTHONS, NEWEST_GO, NEWEST_NODE};
use xshell::{Shell, cmd};

use crate::paths;

/// Installs them from conda-forge, and returns their folders for `PATH`.
pub fn install(sh: &Shell) -> Result<Vec<PathBuf>> {
    if paths::which("micromamba").is_none() {
        eprintln!(
            "There is no micromamba, so the tests of newer Go, Python and Node will be skipped"
        );
        return Ok(Vec::new());
    }
    let pythons = NEWER_PYTHONS.map(|name| (name, name.replace('-', "="), "python3"));
    let install = |(name, package, program): (&str, String, &str)| {
        paths::cached(&format!("conda-{name}"), |folder| {
            let prefix = folder.join("conda");
            cmd!(
                sh,
                "micromamba create --yes --quiet --prefix {prefix} --channel conda-forge {package}"
            )
            .run()?;
            Ok(symlink(format!("conda/bin/{program}"), folder.join(name))?)
        })
    };
    let others = [
        (FREE_THREADED_PYTHON, "python-freethreading=3.14".into(), "python3"),
        (NEWEST_GO, "go-nocgo".into(), "go"),
        (NEWEST_NODE, "nodejs".into(), "node"),
    ];
    pythons.into_iter().chain(others).map(install).collect()
}
