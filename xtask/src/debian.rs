//! Debian packages: installed on this machine, or downloaded from Debian's archive and unpacked.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Cmd, Shell, cmd};

use crate::{paths, sudo};

/// Installs those of `packages` that are missing, and says so first.
pub fn install(sh: &Shell, purpose: &str, packages: &[&str]) -> Result<()> {
    if paths::which("apt-get").is_none() {
        let list = packages.join(" ");
        eprintln!("There is no apt here. For {purpose}, install the equivalents of: {list}");
        return Ok(());
    }
    let missing: Vec<&str> =
        packages.iter().copied().filter(|package| !is_installed(sh, package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing with apt, for {purpose}: {}", missing.join(" "));
    let apt = || {
        sudo::command(sh, "env").args([
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "-qq",
            "-oDPkg::Lock::Timeout=300",
        ])
    };
    // One unreachable repository fails the update, and need not be one that matters here.
    apt().arg("update").ignore_status().run()?;
    let (offered, unknown): (Vec<&str>, Vec<&str>) =
        missing.iter().partition(|package| is_offered(sh, package));
    if !unknown.is_empty() {
        eprintln!("This distribution does not offer: {}", unknown.join(" "));
    }
    apt()
        .args(["install", "--yes", "--no-install-recommends"])
        .args(offered)
        .ignore_stdout()
        .run()?;
    Ok(())
}

fn is_installed(sh: &Shell, package: &str) -> bool {
    let format = "${db:Status-Status}";
    cmd!(sh, "dpkg-query --show --showformat {format} {package}")
        .ignore_stderr()
        .read()
        .is_ok_and(|status| status.starts_with("installed"))
}

fn is_offered(sh: &Shell, package: &str) -> bool {
    cmd!(sh, "apt-get --simulate install {package}").ignore_stderr().read().is_ok()
}

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Debian 12's archive, which has both Linux 6.1 and 6.12.
///
/// It is read through a private apt state, so it needs no root and works from Ubuntu too.
pub struct Archive<'a> {
    sh: &'a Shell,
    state: TempDir,
    arch: &'a str,
}

impl<'a> Archive<'a> {
    pub fn open(sh: &'a Shell, arch: &'a str) -> Result<Self> {
        Self::of(sh, arch, &["debian bookworm", "debian-security bookworm-security"])
    }

    /// Newer programs, built for Debian 12's libraries.
    pub fn backports(sh: &'a Shell, arch: &'a str) -> Result<Self> {
        Self::of(sh, arch, &["debian bookworm-backports"])
    }

    /// The next release, for libraries that are newer than any released system's.
    pub fn testing(sh: &'a Shell, arch: &'a str) -> Result<Self> {
        Self::of(sh, arch, &["debian testing"])
    }

    fn of(sh: &'a Shell, arch: &'a str, suites: &[&str]) -> Result<Self> {
        install(sh, "Debian's archive", &["debian-archive-keyring"])?;
        let state = tempfile::tempdir()?;
        let folder = state.path().display();
        sh.create_dir(state.path().join("lists/partial"))?;
        sh.write_file(state.path().join("status"), "")?;
        let source =
            |suite| format!("deb [signed-by={KEYRING}] http://deb.debian.org/{suite} main\n");
        sh.write_file(
            state.path().join("sources.list"),
            String::from_iter(suites.iter().map(source)),
        )?;
        sh.write_file(
            state.path().join("apt.conf"),
            format!(
                r#"#clear APT::Update;
                #clear APT::Architectures;
                #clear Acquire::IndexTargets::deb::DEP-11;
                APT {{ Architecture "{arch}"; Architectures "{arch}"; Sandbox::User ""; }};
                Acquire {{ Languages "none"; Retries "3"; }};
                Dir {{ State "{folder}"; State::status "{folder}/status"; Cache "{folder}"; }};
                Dir::Etc {{ SourceList "{folder}/sources.list"; SourceParts "-"; }};
                "#
            ),
        )?;
        let archive = Self { sh, state, arch };
        archive.apt("apt-get").args(["-qq", "update"]).run()?;
        Ok(archive)
    }

    fn apt(&self, program: &str) -> Cmd<'a> {
        let settings = self.state.path().join("apt.conf");
        cmd!(self.sh, "{program} -c {settings}").quiet()
    }

    /// Of the packages whose names match `pattern`, the one with the highest numbers in its name.
    pub fn newest(&self, pattern: &str) -> Result<String> {
        let search = self.apt("apt-cache").args(["search", "--names-only", pattern]);
        search
            .read()?
            .lines()
            .filter_map(|line| line.split(' ').next())
            .max_by_key(|name| numbers(name))
            .map(String::from)
            .with_context(|| format!("Debian has no {} package like {pattern}", self.arch))
    }

    /// Downloads `package`, and saves its one file that matches the wildcard `member` as `to`.
    pub fn extract(&self, package: &str, member: &str, to: &Path) -> Result<()> {
        let folder = self.download(package)?;
        let _inside = self.sh.push_dir(folder.path());
        let script = r#"dpkg-deb --fsys-tarfile ./*.deb | tar -xO --wildcards "$1" > "$2""#;
        cmd!(self.sh, "sh -c {script} sh {member} {to}").quiet().run()?;
        ensure!(fs::metadata(to)?.len() > 0, "{package} has no {member}");
        Ok(())
    }

    /// Downloads `package`, and puts all of its files below `root`.
    pub fn unpack(&self, package: &str, root: &Path) -> Result<()> {
        let folder = self.download(package)?;
        let archive = paths::entries(folder.path())?;
        Ok(cmd!(self.sh, "dpkg-deb --extract {archive...} {root}").quiet().run()?)
    }

    fn download(&self, package: &str) -> Result<TempDir> {
        eprintln!("Downloading {package} ({}) from Debian", self.arch);
        let folder = tempfile::tempdir()?;
        let _inside = self.sh.push_dir(folder.path());
        self.apt("apt-get").args(["-qq", "download", package]).run()?;
        Ok(folder)
    }

    pub fn extract_program(&self, package: &str, name: &str, folder: &Path) -> Result<()> {
        let path = folder.join(name);
        self.extract(package, &format!("./usr/bin/{name}"), &path)?;
        Ok(cmd!(self.sh, "chmod +x {path}").quiet().run()?)
    }
}

fn numbers(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// The archive of Linux 6.12's source, whose top folder is `linux-source-6.12`.
pub fn linux_source(sh: &Shell) -> Result<PathBuf> {
    let folder = paths::cached("linux-source-6.12", |folder| {
        let member = "./usr/src/linux-source-6.12.tar.xz";
        Archive::open(sh, "amd64")?.extract(
            "linux-source-6.12",
            member,
            &folder.join("linux.tar.xz"),
        )
    })?;
    Ok(folder.join("linux.tar.xz"))
}

/// A folder with the program of `package`'s name, for a server that installing would start.
pub fn unpacked_program(sh: &Shell, package: &str) -> Result<PathBuf> {
    paths::cached(package, |folder| {
        Archive::open(sh, &architecture(sh)?)?.extract_program(package, package, folder)
    })
}

pub fn architecture(sh: &Shell) -> Result<String> {
    Ok(cmd!(sh, "dpkg --print-architecture").read()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_compare_as_numbers() {
        assert!(super::numbers("linux-image-6.12.122") > super::numbers("linux-image-6.12.95"));
    }
}
