//! A static binary, and a Debian package of it with man pages and shell completions.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::build::{self, JSON};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Products {
    pub binary: PathBuf,
    pub deb: PathBuf,
}

/// Builds with cargo's `profile`, into `folder`.
pub fn build(sh: &Shell, profile: &str, folder: &Path) -> Result<Products> {
    // Only the last step needs the flag, so the dependencies are those of any other build.
    let cargo = cmd!(
        sh,
        "cargo rustc --locked --profile {profile} --package rperf --bin rperf
            {JSON} -- -Ctarget-feature=+crt-static"
    );
    let [built] = build::executables(cargo, ["rperf"])?;
    let binary = sh.create_dir(folder)?.join("rperf");
    sh.remove_path(&binary)?;
    sh.copy_file(built, &binary)?;

    let arch = cmd!(sh, "dpkg --print-architecture").read()?;
    let deb = folder.join(format!("rperf_{VERSION}_{arch}.deb"));
    let tree = tempfile::tempdir()?;
    let tree = tree.path();
    lay_out(sh, &binary, tree)?;
    let size = cmd!(sh, "du --summarize --apparent-size -k {tree}").read()?;
    let size = size.split('\t').next().unwrap_or_default();
    sh.write_file(tree.join("DEBIAN/control"), control(&arch, size))?;
    cmd!(sh, "chmod -R u=rwX,go=rX {tree}").quiet().run()?;
    let compression = if profile == "release" { "-Zxz" } else { "-Znone" };
    cmd!(sh, "dpkg-deb --root-owner-group {compression} --build {tree} {deb}").quiet().run()?;
    Ok(Products { binary, deb })
}

fn lay_out(sh: &Shell, binary: &Path, tree: &Path) -> Result<()> {
    sh.copy_file(binary, sh.create_dir(tree.join("usr/bin"))?)?;
    let share = tree.join("usr/share");
    cmd!(sh, "{binary} manual {share}").quiet().run()?;
    let man = share.join("man");
    cmd!(sh, "gzip --best --no-name --recursive {man}").quiet().run()?;

    let doc = sh.create_dir(share.join("doc/rperf"))?;
    cmd!(sh, "cp --recursive README.md CHANGELOG.md docs LICENSE-APACHE LICENSE-MIT {doc}")
        .quiet()
        .run()?;
    sh.write_file(
        doc.join("copyright"),
        "Copyright The rperf authors.\nUse it under LICENSE-MIT or LICENSE-APACHE, in this folder.\n",
    )?;
    // The package neither enables nor starts the unit.
    sh.copy_file("packaging/rperf.service", sh.create_dir(tree.join("usr/lib/systemd/system"))?)?;
    Ok(())
}

fn control(arch: &str, installed_kb: &str) -> String {
    format!(
        "Package: rperf
Version: {VERSION}
Architecture: {arch}
Maintainer: The rperf authors
Installed-Size: {installed_kb}
Section: devel
Priority: optional
Description: finds why a program stops scaling across cores
 rperf names the contended lock, the falsely shared variable and the line to
 fix. It also reads hardware counters and measures NUMA bandwidth.
"
    )
}
