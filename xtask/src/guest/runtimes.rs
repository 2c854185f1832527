//! Gives a guest Debian's Java and Python and a Go program, for the long tests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rperf_tests::{DEBIAN_GO, DEBIAN_PYTHON, JAVA, go_workload, java_command, python_workload};
use xshell::{Shell, cmd};

use super::initramfs::Initramfs;
use super::quote;
use crate::debian;

/// The commands `endless-go`, `endless-java` and `endless-python` each wait for a lock without end.
pub fn add(sh: &Shell, initramfs: &Initramfs) -> Result<()> {
    debian::install(sh, "the long tests", &["golang-go", "default-jdk-headless", "python3"])?;
    let go = go_workload(DEBIAN_GO, &["-ldflags=-s -w"])?;
    initramfs.mirror(&go)?;

    let mut java = java_command(JAVA, "-Xmx64m -XX:+UseG1GC Churn")?;
    java[0] = java[0].canonicalize()?;
    let home = java[0].ancestors().nth(2).context("the JDK has no folder")?;
    for part in ["bin/java", "conf", "lib"] {
        initramfs.mirror(&home.join(part))?;
    }
    initramfs.add_libraries(&java[0])?;
    initramfs.add_libraries(&home.join("lib/server/libjvm.so"))?;
    initramfs.mirror(&java[3])?;

    let python = python_workload(DEBIAN_PYTHON, "endless")?.map(PathBuf::from);
    let script = "import sysconfig; print(sysconfig.get_path('stdlib'))";
    initramfs.mirror(Path::new(&cmd!(sh, "{DEBIAN_PYTHON} -c {script}").quiet().read()?))?;
    initramfs.mirror(&python[0])?;
    initramfs.add_libraries(&python[0])?;

    for (name, words) in
        [("go", vec![go, "endless".into()]), ("java", java), ("python", python.into())]
    {
        let words: String = words.iter().map(|word| quote(&word.to_string_lossy()) + " ").collect();
        initramfs.add_script(&format!("endless-{name}"), &format!("exec {words}"))?;
    }
    Ok(())
}
