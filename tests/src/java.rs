//! Compiles and runs the programs in tests/workloads/java.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{Run, checkout, needs_program, target};

/// The launchers of the distribution's JDK, and of those that xtask adds to `PATH`.
pub const JAVA: &str = "java";
pub const JAVA_21: &str = "java-21";
pub const NEWEST_JAVA: &str = "java-newest";

/// The words of a command that runs a workload. `arguments` are the JVM's flags, the class and the
/// class's arguments, split at spaces.
pub fn java_command(launcher: &str, arguments: &str) -> Result<Vec<PathBuf>> {
    // Without this, a JVM that is killed leaves a file in /tmp.
    let start = [needs_program(launcher)?, "-XX:-UsePerfData".into(), "-cp".into(), classes()?];
    Ok(start.into_iter().chain(arguments.split_whitespace().map(PathBuf::from)).collect())
}

pub fn java(launcher: &str, arguments: &str) -> Result<Command> {
    let words = java_command(launcher, arguments)?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    Ok(command)
}

/// All are compiled at once, since most of javac's time goes to its own start.
fn classes() -> Result<PathBuf> {
    let (mut sources, mut hash) = (Vec::new(), DefaultHasher::new());
    for entry in fs::read_dir(checkout().join("tests/workloads/java"))? {
        sources.push(entry?.path());
    }
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "java"));
    sources.sort();
    for source in &sources {
        fs::read(source)?.hash(&mut hash);
    }
    let folder = target().join(format!("workloads/{:016x}", hash.finish()));
    let done = folder.join(".built");
    if !done.exists() {
        let mut javac = Command::new(needs_program("javac")?);
        javac.args(["-Xlint:all", "-Werror", "--release", "17", "-d"]).arg(&folder);
        javac.args(sources).succeed()?;
        fs::write(done, "")?;
    }
    Ok(folder)
}
