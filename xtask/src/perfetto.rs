//! Perfetto's own schema, against which the tests read timelines.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{debian, paths};

const PACKAGE: &str = "perfetto==0.60.0";
const LAUNCHER: &str = r#"#!/bin/sh
PYTHONPATH="$(dirname "$0")/packages" exec /usr/bin/python3 -B "$@"
"#;

/// Installs it from PyPI. Returns a folder for `PATH` with `perfetto-python`, a Python that has it.
pub fn install(sh: &Shell) -> Result<PathBuf> {
    debian::install(sh, "the tests", &["python3-pip"])?;
    paths::cached(&PACKAGE.replace("==", "-"), |folder| {
        let (packages, launcher) = (folder.join("packages"), folder.join("perfetto-python"));
        cmd!(sh, "/usr/bin/python3 -m pip install --quiet --target {packages} {PACKAGE}").run()?;
        sh.write_file(&launcher, LAUNCHER)?;
        Ok(std::fs::set_permissions(launcher, Permissions::from_mode(0o755))?)
    })
}
