//! The JDKs and the JIT that the tests watch.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;
use rperf_tests::{JAVA_21, NEWEST_JAVA};
use xshell::{Shell, cmd};

use crate::{debian, paths};

/// Installs Debian's JDK and Node.js where there is none. Returns folders for `PATH` with the
/// launchers of conda-forge's JDKs, unless there is no micromamba to get those with.
pub fn install(sh: &Shell) -> Result<Vec<PathBuf>> {
    let programs = [("javac", "default-jdk-headless"), ("node", "nodejs")];
    let missing = programs.into_iter().filter(|(program, _)| paths::which(program).is_none());
    debian::install(sh, "the tests", &missing.map(|(_, package)| package).collect::<Vec<_>>())?;
    if paths::which("micromamba").is_none() {
        eprintln!("There is no micromamba, so the tests of newer JDKs will be skipped");
        return Ok(Vec::new());
    }
    let install = |(name, package, launcher): (&str, &str, &str)| {
        paths::cached(name, |folder| {
            // Its dependencies are for graphics and sound.
            let prefix = folder.join("conda");
            cmd!(sh, "micromamba create --yes --quiet --no-deps --prefix {prefix} --channel conda-forge {package}").run()?;
            Ok(symlink("conda/lib/jvm/bin/java", folder.join(launcher))?)
        })
    };
    [("jdk-21", "openjdk=21", JAVA_21), ("newest-jdk", "openjdk", NEWEST_JAVA)]
        .into_iter()
        .map(install)
        .collect()
}
