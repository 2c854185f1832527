//! Builds the eBPF object that the `rperf` crate embeds, and tells when it is stale.
//!
//! An object's bytes depend on where the toolchain lies, so staleness is judged by a digest of the
//! sources, which is committed beside the object.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use xshell::{Cmd, Shell, cmd};

use crate::paths::{self, root};
use crate::toolchain::{self, Toolchain};

const TARGET: &str = "bpfel-unknown-none";

/// aya-ebpf insists on an architecture. The programs use nothing that depends on it.
const FLAGS: [&str; 4] = [
    "--cfg=bpf_target_arch=\"x86_64\"",
    "-Ctarget-cpu=v3",
    "-Clink-arg=--btf",
    // Otherwise each small memset becomes a call of a loop over bytes.
    "-Clink-arg=--disable-expand-memcpy-in-order",
];

const INPUTS: [&str; 5] = [
    "rperf-common/Cargo.toml",
    "rperf-common/src",
    "rperf-ebpf/Cargo.lock",
    "rperf-ebpf/Cargo.toml",
    "rperf-ebpf/src",
];

const OBJECT: &str = "rperf/bpf/probes.o";
const DIGEST: &str = "rperf/bpf/probes.digest";

/// Rebuilds the object if it is stale.
pub fn build(sh: &Shell) -> Result<()> {
    if is_fresh(root())? {
        eprintln!("The eBPF object is up to date.");
        return Ok(());
    }
    let toolchain = Toolchain::find(sh)?;
    cargo(sh, &toolchain, "build")?
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", toolchain.bpf_linker(sh)?)
        .env("LD_LIBRARY_PATH", toolchain.libraries())
        .run()?;
    let object = root().join(OBJECT);
    sh.create_dir(root().join("rperf/bpf"))?;
    toolchain.strip_debug(sh, &target().join(TARGET).join("release/rperf-ebpf"), &object)?;
    cmd!(sh, "chmod a-x {object}").quiet().run()?;
    fs::write(root().join(DIGEST), digest(root())?)?;
    eprintln!("Built {}", object.display());
    Ok(())
}

/// Fails if the object is stale. Needs no eBPF toolchain.
pub fn check() -> Result<()> {
    ensure!(
        is_fresh(root())?,
        "the eBPF object is stale. Run `cargo xtask build-ebpf` and commit rperf/bpf"
    );
    Ok(())
}

pub fn clippy(sh: &Shell) -> Result<()> {
    let clippy = cargo(sh, &Toolchain::find(sh)?, "clippy")?;
    Ok(clippy.args(["--locked", "--", "-Dwarnings"]).run()?)
}

fn target() -> PathBuf {
    paths::target().join("ebpf")
}

fn cargo<'a>(sh: &'a Shell, toolchain: &Toolchain, verb: &str) -> Result<Cmd<'a>> {
    let source = toolchain.library_source(sh)?;
    let cargo_home = env::var_os("CARGO_HOME").map_or(paths::home().join(".cargo"), PathBuf::from);
    // BTF names each line's file, and must not say where this machine keeps it. The last match wins.
    let mut remapped = vec![(root().to_owned(), "rperf"), (source.clone(), "library")];
    let registries = cargo_home.join("registry/src");
    if !registries.exists() {
        cmd!(sh, "cargo fetch --manifest-path rperf-ebpf/Cargo.toml").run()?;
    }
    remapped.extend(paths::entries(&registries)?.into_iter().map(|registry| (registry, "crates")));
    let mut flags = FLAGS.map(String::from).to_vec();
    for (from, to) in remapped {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
    let target = target();
    let cargo = cmd!(
        sh,
        "cargo {verb} --release --manifest-path rperf-ebpf/Cargo.toml --target {TARGET}
            --target-dir {target} -Zbuild-std=core"
    );
    Ok(toolchain::building_std(cargo, &source)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .quiet())
}

fn is_fresh(root: &Path) -> Result<bool> {
    let recorded = fs::read_to_string(root.join(DIGEST)).unwrap_or_default();
    Ok(root.join(OBJECT).exists() && recorded == digest(root)?)
}

/// Covers the object and all that goes into it.
fn digest(root: &Path) -> Result<String> {
    let mut files = vec![root.join(OBJECT)];
    for input in INPUTS {
        files.extend(paths::files(&root.join(input))?);
    }
    let mut hash = Sha256::new_with_prefix(FLAGS.join(" "));
    for file in files {
        // Editors leave backups beside the sources.
        let is_input = file
            .extension()
            .is_some_and(|end| ["rs", "toml", "lock", "o"].iter().any(|e| end == *e));
        if is_input {
            let content = fs::read(&file)?;
            let name = file.strip_prefix(root)?.display();
            hash.update(format!("{name} {}\n", content.len()));
            hash.update(content);
        }
    }
    let hex: String = hash.finalize().iter().map(|b| format!("{b:02x}")).collect();
    Ok(hex + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_an_input_or_to_the_object_makes_it_stale() -> Result<()> {
        for (changed, stays_fresh) in [
            ("rperf-ebpf/src/locks/futex.rs", false),
            ("rperf-common/src/clock.rs", false),
            ("rperf-ebpf/Cargo.lock", false),
            (OBJECT, false),
            ("rperf-ebpf/src/main.rs~", true),
        ] {
            let (sh, folder) = (Shell::new()?, tempfile::tempdir()?);
            let root = folder.path();
            sh.write_file(root.join(OBJECT), "")?;
            sh.write_file(root.join(DIGEST), digest(root)?)?;
            sh.write_file(root.join(changed), "changed")?;
            assert_eq!(is_fresh(root)?, stays_fresh, "after changing {changed}");
        }
        Ok(())
    }
}
