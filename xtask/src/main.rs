//! The project's own commands: `cargo xtask --help`.

mod bench;
mod build;
mod conda;
mod debian;
mod dist;
mod ebpf;
mod guest;
mod install;
mod jdk;
mod lint;
mod paths;
mod perfetto;
mod sudo;
mod test;
mod toolchain;
mod unpacked;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

/// Builds, tests, benchmarks and packages rperf
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the stale eBPF objects in rperf/bpf
    BuildEbpf {
        /// Build nothing, and fail if an object is stale
        #[arg(long)]
        check: bool,
    },
    /// Check formatting, and run the linters with warnings denied
    Lint,
    /// Build rperf for release, and run `rperf why` on a small program that does not scale
    Example,
    /// Build rperf for release and run it as root
    #[command(disable_help_flag = true)]
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Install what the tests need, and run them on this machine and in the guests
    Test(test::Args),
    /// Run a command, or the end-to-end tests, in an emulated machine
    Guest(guest::Args),
    /// Measure rperf beside its peers
    Bench(bench::Args),
    /// Build a static binary and a .deb, into target/dist
    Dist,
}

fn main() -> ExitCode {
    perform(Task::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}

fn perform(task: Task) -> Result<ExitCode> {
    let sh = &Shell::new()?;
    sh.change_dir(paths::root());
    match task {
        Task::BuildEbpf { check: true } => ebpf::check()?,
        Task::BuildEbpf { check: false } => ebpf::build(sh)?,
        Task::Lint => lint::run(sh)?,
        // clap would drop a `--` from the arguments, which rperf needs to see.
        Task::Run { .. } => run(sh, env::args_os().skip(2))?,
        Task::Example => {
            let example = rperf_tests::workload("cases/spin_lock")?;
            run(sh, ["why".into(), "--".into(), example.into()].into_iter())?;
        }
        Task::Bench(args) => args.run(sh)?,
        Task::Dist => {
            let products = dist::build(sh, "release", &paths::target().join("dist"))?;
            println!("{}\n{}", products.binary.display(), products.deb.display());
        }
        Task::Test(args) => args.run(sh)?,
        Task::Guest(args) => return args.run(sh).map(ExitCode::from),
    }
    Ok(ExitCode::SUCCESS)
}

/// Becomes rperf, so that signals and the exit code are rperf's own.
fn run(sh: &Shell, arguments: impl Iterator<Item = OsString>) -> Result<()> {
    let mut rperf = Command::from(sudo::command(sh, build::release(sh)?).args(arguments));
    Err(rperf.current_dir(env::current_dir()?).exec()).context("cannot start rperf")
}
