//! The cargo builds that the other tasks use.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::toolchain::Toolchain;

pub const JSON: &str = "--message-format=json-render-diagnostics";
const ARM64: &str = "aarch64-unknown-linux-gnu";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86-64", alias = "x86_64", alias = "amd64")]
    X86_64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Arch {
    pub fn gnu_name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// Whether this machine runs its programs.
    pub fn is_native(self) -> bool {
        self.gnu_name() == std::env::consts::ARCH
    }
}

/// The debug builds of rperf and of the end-to-end tests.
pub struct Debug {
    pub rperf: PathBuf,
    pub tests: PathBuf,
}

/// Selects the whole workspace, so that dependencies get the features of `cargo test --workspace`
/// and are compiled once for both.
pub fn debug(sh: &Shell, arch: Option<Arch>) -> Result<Debug> {
    let mut cargo = cmd!(sh, "cargo build --workspace --bin rperf --test e2e {JSON}");
    if arch.is_some_and(|arch| arch == Arch::Arm64 && !arch.is_native()) {
        cargo = for_arm64(sh, cargo)?;
    }
    let [rperf, tests] = executables(cargo, ["rperf", "e2e"])?;
    Ok(Debug { rperf, tests })
}

pub fn release(sh: &Shell) -> Result<PathBuf> {
    let [rperf] = executables(cmd!(sh, "cargo build --release --package rperf {JSON}"), ["rperf"])?;
    Ok(rperf)
}

fn for_arm64<'a>(sh: &Shell, cargo: Cmd<'a>) -> Result<Cmd<'a>> {
    let sysroot = Toolchain::find(sh)?.sysroot_for(sh, ARM64)?;
    let flags = serde_json::json!(["--sysroot", sysroot]);
    Ok(cargo.args([
        format!("--target={ARM64}"),
        // A guest gets its programs without it.
        "--config=profile.dev.debug=false".into(),
        format!("--config=target.{ARM64}.linker='aarch64-linux-gnu-gcc'"),
        format!("--config=target.{ARM64}.rustflags={flags}"),
    ]))
}

/// Runs a cargo build that has the flag [`JSON`], and returns where it put the programs of these names.
pub fn executables<const N: usize>(cargo: Cmd, names: [&str; N]) -> Result<[PathBuf; N]> {
    let output = cargo.read()?;
    let messages: Vec<Value> = output.lines().flat_map(serde_json::from_str).collect();
    let mut found = names.map(PathBuf::from);
    for (name, path) in names.iter().zip(&mut found) {
        *path = messages
            .iter()
            .filter(|message| message["target"]["name"] == *name)
            .find_map(|message| message["executable"].as_str())
            .with_context(|| format!("cargo did not build {name}"))?
            .into();
    }
    Ok(found)
}
