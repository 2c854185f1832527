//! Runs the unit tests, and the end-to-end tests on this machine and in each guest.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use rperf_tests::{ARM64, ARM64_PMU, LINUX_6_1, LINUX_6_12, LINUX_RT, Places, TWO_NODES};
use xshell::{Shell, cmd};

use crate::guest::{self, Machine};
use crate::{build, conda, debian, install, jdk, paths, perfetto, sudo, unpacked};

/// What the tests on the host compile with, watch, or compare with.
const HOST_PACKAGES: &str = "binutils chromium debuginfod dwz g++ golang-go iproute2 libabsl-dev \
    libevent-2.1-7 libpq5 libsasl2-2 libxml2 linux-perf musl-tools python3 rocksdb-tools tmux util-linux";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// The unit tests of every crate
    Unit,
    /// This machine, as root
    Host,
    /// guest --kernel 6.1
    #[value(name = "6.1")]
    Linux6_1,
    /// guest --kernel 6.12
    #[value(name = "6.12")]
    Linux6_12,
    /// guest --kernel 6.12-rt
    #[value(name = "6.12-rt")]
    LinuxRt,
    /// guest --numa
    Numa,
    /// guest --arch arm64
    Arm64,
    /// guest --arch arm64 --pmu
    Arm64Pmu,
    /// The .deb, the packaged crate and `cargo install --git`
    Install,
}

impl Suite {
    fn guest(self) -> Option<Places> {
        match self {
            Self::Unit | Self::Host | Self::Install => None,
            Self::Linux6_1 => Some(LINUX_6_1),
            Self::Linux6_12 => Some(LINUX_6_12),
            Self::LinuxRt => Some(LINUX_RT),
            Self::Numa => Some(TWO_NODES),
            Self::Arm64 => Some(ARM64),
            Self::Arm64Pmu => Some(ARM64_PMU),
        }
    }

    fn packages(self) -> Vec<&'static str> {
        match self.guest() {
            Some(place) => Machine::at(place).packages(),
            None if self == Self::Host => HOST_PACKAGES.split(' ').collect(),
            None if self == Self::Install => vec!["binutils", "g++", "git"],
            // The decoders are tested on code for both architectures.
            None if cfg!(target_arch = "aarch64") => {
                vec!["dwz", "g++", "gcc-x86-64-linux-gnu", "libc6-dev-amd64-cross", "xz-utils"]
            }
            None => {
                vec!["dwz", "g++", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "xz-utils"]
            }
        }
    }

    fn run(self, sh: &Shell, filter: &str) -> Result<()> {
        match self.guest() {
            Some(place) => {
                let status = guest::Args::testing(place, filter).run(sh)?;
                ensure!(status == 0, "the tests exited with {status}");
                Ok(())
            }
            None if self == Self::Host => on_host(sh, filter),
            None if self == Self::Install => install::check(sh),
            None => Ok(cmd!(
                sh,
                "cargo test --quiet --no-fail-fast --workspace --lib --bins -- {filter}"
            )
            .run()?),
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// Run only these suites [default: all]
    #[arg(long, value_name = "SUITE", value_delimiter = ',')]
    on: Vec<Suite>,
    /// Run only the tests with this in their names
    filter: Option<String>,
}

impl Args {
    pub fn run(&self, sh: &Shell) -> Result<()> {
        let suites = match &self.on[..] {
            [] => Suite::value_variants(),
            chosen => chosen,
        };
        let mut packages: Vec<_> = suites.iter().flat_map(|suite| suite.packages()).collect();
        packages.sort_unstable();
        packages.dedup();
        if suites.iter().any(|suite| suite.guest().is_some()) {
            let cache = paths::cache();
            eprintln!("The guests' kernels are downloaded from Debian into {}", cache.display());
        }
        debian::install(sh, "the tests", &packages)?;

        // Tests of stripped programs must not find their symbols on the developer's servers.
        let _offline = sh.push_env("DEBUGINFOD_URLS", "");
        let (mut summary, mut failures) = (String::new(), 0);
        for suite in suites {
            let value = suite.to_possible_value().expect("no suite is hidden");
            let (name, start) = (value.get_name(), Instant::now());
            eprintln!("\n== Tests: {name}");
            let verdict = match suite.run(sh, self.filter.as_deref().unwrap_or("")) {
                Ok(()) => "ok".into(),
                Err(error) => {
                    failures += 1;
                    format!("FAILED: {error:#}")
                }
            };
            summary += &format!("{name:<10} {:>4} s  {verdict}\n", start.elapsed().as_secs());
        }
        eprint!("\n{summary}");
        ensure!(failures == 0, "{failures} of {} suites failed", suites.len());
        Ok(())
    }
}

fn on_host(sh: &Shell, filter: &str) -> Result<()> {
    let built = build::debug(sh, None)?;
    let mut path = sh.var("PATH")?;
    for folder in unpacked::folders(sh)?.into_iter().chain(conda::install(sh)?) {
        path += &format!(":{}", folder.display());
    }
    path.extend(jdk::install(sh)?.iter().map(|folder| format!(":{}", folder.display())));
    path += &format!(":{}", perfetto::install(sh)?.display());
    let _path = sh.push_env("PATH", path);
    sudo::with_workloads(sh, &built.tests, |tests| tests.arg(filter))
}
