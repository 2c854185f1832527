//! The workloads in tests/workloads/go and tests/workloads/python.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Run, checkout, needs_program, target};

/// Debian's own. The others are what xtask calls those that it gets from conda-forge.
pub const DEBIAN_GO: &str = "go";
pub const NEWEST_GO: &str = "go-newest";
pub const DEBIAN_PYTHON: &str = "/usr/bin/python3";
pub const NEWER_PYTHONS: [&str; 4] = ["python-3.12", "python-3.13", "python-3.14", "python-3.15"];
pub const FREE_THREADED_PYTHON: &str = "python-freethreading";
pub const NEWEST_NODE: &str = "node-newest";

pub fn go_source() -> PathBuf {
    checkout().join("tests/workloads/go/locks.go")
}

pub fn python_source() -> PathBuf {
    checkout().join("tests/workloads/python/locks.py")
}

/// Builds the Go workload with `go build FLAGS`.
pub fn go_workload(go: &str, flags: &[&str]) -> Result<PathBuf> {
    go_program(go, &go_source(), flags)
}

/// The same for another source. The program has that file's name.
pub fn go_program(go: &str, source: &Path, flags: &[&str]) -> Result<PathBuf> {
    let go = needs_program(go)?.canonicalize()?;
    let mut hash = DefaultHasher::new();
    (&go, flags, fs::read(source)?).hash(&mut hash);
    let workloads = target().join("workloads");
    let program = workloads
        .join(format!("{:016x}", hash.finish()))
        .join(source.file_stem().unwrap_or_default());
    if !program.exists() {
        let mut build = Command::new(go);
        build.env("GOCACHE", workloads.join("go-cache")).env_remove("GOROOT");
        build.arg("build").args(flags).arg("-o").arg(&program).arg(source).succeed()?;
    }
    Ok(program)
}

/// The command that runs the Python workload in `mode`.
pub fn python_workload(python: &str, mode: &str) -> Result<[String; 3]> {
    let text = |path: PathBuf| path.display().to_string();
    Ok([text(needs_program(python)?), text(python_source()), mode.into()])
}

/// The `file:line` of the first line of `source` that has `marker`.
pub fn source_line(source: &Path, marker: &str) -> Result<String> {
    let index = fs::read_to_string(source)?.lines().position(|line| line.contains(marker));
    let index = index.with_context(|| format!("{source:?} has no {marker:?}"))?;
    Ok(format!("{}:{}", source.file_name().unwrap_or_default().display(), index + 1))
}

/// The number after `label` in what one of these workloads printed.
pub fn printed_figure(output: &str, label: &str) -> Result<f64> {
    let figure = output.split_whitespace().skip_while(|word| *word != label).nth(1);
    Ok(figure.with_context(|| format!("no {label} in {output:?}"))?.parse()?)
}
