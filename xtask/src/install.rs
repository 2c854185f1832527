//! Installs rperf in each way that a user can, outside the checkout, and tests what was installed.
//!
//! All use the debug profile and the checkout's build folder, so dependencies are not built again.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{build, dist, paths, sudo};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn check(sh: &Shell) -> Result<()> {
    let tests = build::debug(sh, None)?.tests;
    let ways: [fn(&Shell, &Path) -> Result<PathBuf>; 3] = [from_deb, from_crate, from_git];
    for install in ways {
        let outside = tempfile::tempdir()?;
        let _variable = sh.push_env("RPERF", install(sh, outside.path())?);
        sudo::with_workloads(sh, &tests, |tests| tests.arg("install::"))?;
    }
    Ok(())
}

fn from_deb(sh: &Shell, outside: &Path) -> Result<PathBuf> {
    let deb = dist::build(sh, "dev", outside)?.deb;
    let root = outside.join("root");
    cmd!(sh, "dpkg-deb --extract {deb} {root}").run()?;
    for file in [
        "share/man/man1/rperf-lock.1.gz",
        "share/bash-completion/completions/rperf",
        "share/doc/rperf/copyright",
        "lib/systemd/system/rperf.service",
    ] {
        ensure!(root.join("usr").join(file).is_file(), "the package lacks {file}");
    }
    let rperf = root.join("usr/bin/rperf");
    let headers = cmd!(sh, "readelf --program-headers --dynamic {rperf}").read()?;
    ensure!(
        !headers.contains("INTERP") && !headers.contains("NEEDED"),
        "the packaged binary is not static"
    );
    Ok(rperf)
}

fn from_crate(sh: &Shell, outside: &Path) -> Result<PathBuf> {
    cmd!(sh, "cargo package --locked --allow-dirty --no-verify -p rperf-common -p rperf").run()?;
    for name in ["rperf-common", "rperf"] {
        let package = paths::target().join(format!("package/{name}-{VERSION}.crate"));
        cmd!(sh, "tar -xzmf {package} -C {outside}").run()?;
    }
    // The registry need not have this version of rperf-common yet.
    let patch = format!("[patch.crates-io]\nrperf-common.path = '../rperf-common-{VERSION}'\n");
    let _inside = sh.push_dir(outside.join(format!("rperf-{VERSION}")));
    sh.write_file(".cargo/config.toml", patch + &profiles(sh)?)?;
    cmd!(sh, "cargo update --workspace").run()?;
    cargo_install(sh, outside).args(["--path", "."]).run()?;
    Ok(outside.join("bin/rperf"))
}

/// The workspace's profiles, which a packaged crate does not carry.
fn profiles(sh: &Shell) -> Result<String> {
    let manifest = sh.read_file(paths::root().join("Cargo.toml"))?;
    Ok(manifest[manifest.find("[profile.").context("the workspace has no profiles")?..].into())
}

/// Installs what is committed.
fn from_git(sh: &Shell, outside: &Path) -> Result<PathBuf> {
    let url = format!("file://{}", paths::root().display());
    // In one build folder, cargo takes the clone's crates and the checkout's for each other.
    let forget = cmd!(sh, "cargo clean --quiet -p rperf-common -p rperf");
    forget.run()?;
    let installed = {
        let _inside = sh.push_dir(outside);
        cargo_install(sh, outside).args(["--git", &url, "rperf"]).run()
    };
    forget.run()?;
    installed?;
    Ok(outside.join("bin/rperf"))
}

fn cargo_install<'a>(sh: &'a Shell, root: &Path) -> Cmd<'a> {
    let target = paths::target();
    cmd!(sh, "cargo install --locked --debug --root {root} --target-dir {target}")
        .arg("--config=profile.dev.debug=false")
}
