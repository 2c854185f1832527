//! The workload in tests/workloads/tokio.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{Run, checkout, needs, needs_program, target};

/// The folders of its manifests.
pub const OLDEST_TOKIO: &str = "oldest";
pub const NEWEST_TOKIO: &str = "newest";

pub fn tokio_source() -> PathBuf {
    checkout().join("tests/workloads/tokio/awaits.rs")
}

pub fn tokio_workload(tokio: &str) -> Result<PathBuf> {
    needs(cfg!(target_arch = "x86_64"), "x86-64")?;
    let folder = target().join(format!("workloads/tokio-{tokio}"));
    let mut build = Command::new(needs_program("cargo")?);
    build.args(["build", "--quiet", "--release", "--locked", "--manifest-path"]);
    build.arg(tokio_source().with_file_name(tokio).join("Cargo.toml"));
    if tokio == NEWEST_TOKIO {
        // The newest compilers' default. The oldest tokio keeps that of the older ones.
        build.env("RUSTFLAGS", "-Csymbol-mangling-version=v0");
    }
    build.arg("--target-dir").arg(&folder).succeed()?;
    Ok(folder.join("release/awaits"))
}
