//! The JDKs and the JIT that the tests watch.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;
use rperf_tests::NEWEST_JAVA;
use xshell::{Shell, cmd};

use crate::{debian, paths};

/// Installs Debian's JDK and Node.js where there is none. Returns a folder for `PATH` with the
/// launcher of conda-forge's newest JDK, unless there is no micromamba to get that with.
pub fn install(sh: &Shell) -> Result<Option<PathBuf>> {
    let programs = [("javac", "default-jdk-headless"), ("node", "nodejs")];
    let missing = programs.into_iter().filter(|(program, _)| paths::which(program).is_none());
    debian::install(sh, "the tests", &missing.map(|(_, package)| package).collect::<Vec<_>>())?;
    if paths::which("micromamba").is_none() {
        eprintln!("There is no micromamba, so the tests of the newest JDK will be skipped");
        return Ok(None);
    }
    let folder = paths::cached("newest-jdk", |folder| {
        // Its dependencies are for graphics and sound.
        let prefix = folder.join("conda");
        cmd!(
            sh,
            "micromamba create --yes --quiet --no-deps --prefix {prefix} --channel conda-forge openjdk"
        )
        .run()?;
        Ok(symlink("conda/lib/jvm/bin/java", folder.join(NEWEST_JAVA))?)
    })?;
    Ok(Some(folder))
}
