//! What the tests run from the cache: servers that installing would start, and a second glibc.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::debian::{self, Archive};
use crate::paths;

/// Programs that are one file, from the packages of the same names.
const SERVERS: [&str; 2] = ["memcached", "prometheus"];

/// Runs its arguments on the glibc beside it.
const WITH_NEWER_GLIBC: &str = r#"#!/bin/sh
libraries=$(echo "${0%/*}"/usr/lib/*-linux-gnu)
exec "$libraries"/ld-linux-*.so.? --library-path "$libraries" "$@"
"#;

/// The folders to add to the tests' `PATH`.
pub fn folders(sh: &Shell) -> Result<Vec<PathBuf>> {
    let missing = SERVERS.into_iter().filter(|name| paths::which(name).is_none());
    let servers = missing.map(|server| debian::unpacked_program(sh, server));
    servers.chain([postgres(sh), newer_glibc(sh)]).collect()
}

fn postgres(sh: &Shell) -> Result<PathBuf> {
    let root = paths::cached("postgresql-15", |folder| {
        Archive::open(sh, &debian::architecture(sh)?)?.unpack("postgresql-15", folder)
    })?;
    Ok(root.join("usr/lib/postgresql/15/bin"))
}

fn newer_glibc(sh: &Shell) -> Result<PathBuf> {
    paths::cached("glibc-testing", |folder| {
        Archive::testing(sh, &debian::architecture(sh)?)?.unpack("libc6", folder)?;
        let script = folder.join("with-newer-glibc");
        sh.write_file(&script, WITH_NEWER_GLIBC)?;
        Ok(cmd!(sh, "chmod +x {script}").quiet().run()?)
    })
}
