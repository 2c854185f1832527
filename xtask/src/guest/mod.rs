//! Runs a command, or the end-to-end tests, on another kernel in QEMU.

mod console;
mod emulator;
mod initramfs;
mod machine;
mod runtimes;

use std::path::{self, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rperf_tests::{Places, Workload, wants_long_tests};
use xshell::{Shell, cmd};

use self::initramfs::Initramfs;
pub use self::machine::Machine;
use crate::build::{self, Arch};
use crate::{debian, paths};

const TIMEOUT_SECONDS: u64 = 900;
const LONG_TESTS_SECONDS: u64 = 600;
const REBOOTS_OF_TESTS: u32 = 2;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    machine: Machine,
    /// Run the end-to-end tests that are meant for this machine, or those with FILTER in their names
    #[arg(long, value_name = "FILTER", num_args = 0..=1, default_missing_value = "")]
    test: Option<String>,
    /// Put a host program on the guest's PATH, with its libraries
    #[arg(long, value_name = "PROGRAM")]
    with: Vec<String>,
    /// Copy a host file or folder to the same path in the guest
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Save what the command leaves in /out to this folder
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value_t = TIMEOUT_SECONDS)]
    timeout: u64,
    /// A command and its arguments, or one word that holds a shell script
    #[arg(last = true, required_unless_present = "test", conflicts_with = "test")]
    command: Vec<String>,
}

impl Args {
    pub fn testing(place: Places, filter: &str) -> Self {
        Self {
            machine: Machine::at(place),
            test: Some(filter.into()),
            with: Vec::new(),
            file: Vec::new(),
            out: None,
            timeout: TIMEOUT_SECONDS + if wants_long_tests() { LONG_TESTS_SECONDS } else { 0 },
            command: Vec::new(),
        }
    }

    /// Returns the command's exit code.
    pub fn run(&self, sh: &Shell) -> Result<u8> {
        let arch = self.machine.arch;
        ensure!(arch.is_native() || arch == Arch::Arm64, "an x86-64 guest needs an x86-64 host");
        let script = self.script()?;
        debian::install(sh, "the guest", &self.machine.packages())?;
        let downloaded = self.machine.download(sh)?;
        let emulator = emulator::find(sh, arch);
        let initramfs = Initramfs::new(sh, arch, &downloaded.join("busybox"), &script)?;
        self.fill(sh, &initramfs)?;
        let (packed, timeout) = (initramfs.pack()?, Duration::from_secs(self.timeout));
        let boot = || console::follow(self.machine.qemu(&emulator, &downloaded, &packed)?, timeout);
        let may_reboot = self.test.is_some() && emulator::can_run_stale_code(sh, &emulator);
        let mut reboots = if may_reboot { REBOOTS_OF_TESTS } else { 0 };
        let outcome = loop {
            match boot() {
                Err(error) if error.is::<console::StaleCode>() && reboots > 0 => {
                    eprintln!("xtask: {error}, which this QEMU can cause; the tests start again");
                    reboots -= 1;
                }
                outcome => break outcome?,
            }
        };
        if let Some(folder) = self.out.as_ref().filter(|_| !outcome.files.is_empty()) {
            let folder = sh.create_dir(path::absolute(folder)?)?;
            let script = r#"base64 -d | tar -xzmC "$1""#;
            cmd!(sh, "sh -c {script} sh {folder}").stdin(outcome.files).quiet().run()?;
        }
        Ok(outcome.status)
    }

    fn script(&self) -> Result<String> {
        Ok(match (&self.test, &self.command[..]) {
            (Some(filter), _) => format!(
                "RPERF_TEST_LONG={} {}={} RPERF=$(which rperf) e2e {}",
                u8::from(wants_long_tests()),
                Places::VARIABLE,
                self.machine.place()?.bits(),
                quote(filter)
            ),
            (None, [script]) => script.clone(),
            (None, words) => words.iter().map(|word| quote(word) + " ").collect(),
        })
    }

    fn fill(&self, sh: &Shell, initramfs: &Initramfs) -> Result<()> {
        let arch = self.machine.arch;
        let built = build::debug(sh, Some(arch))?;
        initramfs.add_stripped(&built.rperf, "rperf")?;
        if self.test.is_some() {
            initramfs.add_stripped(&built.tests, "e2e")?;
            if wants_long_tests() && self.machine.place()? == rperf_tests::LINUX_6_12 {
                runtimes::add(sh, initramfs)?;
            }
        }
        for workload in Workload::all(arch.gnu_name())? {
            // The tests that use a broken workload fail, and the others still run.
            match workload.build() {
                Ok(program) => initramfs.add_program(&program)?,
                Err(error) => eprintln!("A workload is left out: {error:#}"),
            }
        }
        for folder in ["tests/workloads", "tests/fixtures"] {
            initramfs.mirror(&paths::root().join(folder))?;
        }
        for name in &self.with {
            ensure!(arch.is_native(), "{name} cannot run in a guest of another architecture");
            let given =
                Some(path::absolute(name)?).filter(|path| name.contains('/') && path.exists());
            let program = given.or_else(|| paths::which(name));
            initramfs
                .add_program(&program.with_context(|| format!("there is no program {name}"))?)?;
        }
        for path in &self.file {
            let found = path.canonicalize();
            initramfs.mirror(&found.with_context(|| format!("cannot add {}", path.display()))?)?;
        }
        Ok(())
    }
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
