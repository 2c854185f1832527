//! Measures rperf beside its peers, in one run.

mod c2c;
mod cases;
mod ceiling;
mod formats;
mod java;
mod latency;
mod lock;
mod measure;
mod memcached;
mod numa;
mod perf;
mod perfdata;
mod profilers;
mod real;
mod runtimes;
mod scale;
mod scoreboard;
mod stat;
mod table;
mod tasks;
mod trace;
mod user_lock;
mod why;

use std::env;
use std::path::{self, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::Shell;

use self::table::{Row, Table, Target};
use crate::{build, debian, sudo};

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Lock,
    #[value(alias = "user_lock")]
    UserLock,
    Runtimes,
    Java,
    C2c,
    Perfdata,
    Scale,
    Stat,
    Numa,
    Why,
    Ceiling,
    Latency,
    Tasks,
    Trace,
    Formats,
    Scoreboard,
    Real,
}

type Body = fn(&mut Bench) -> Result<()>;

impl Benchmark {
    /// The Debian packages that it needs, and its code.
    fn parts(self) -> (&'static [&'static str], Body) {
        match self {
            Self::Lock => (lock::PACKAGES, lock::run),
            Self::UserLock => (user_lock::PACKAGES, user_lock::run),
            Self::Runtimes => (runtimes::PACKAGES, runtimes::run),
            Self::Java => (java::PACKAGES, java::run),
            Self::C2c => (c2c::PACKAGES, c2c::run),
            Self::Perfdata => (perfdata::PACKAGES, perfdata::run),
            Self::Scale => (scale::PACKAGES, scale::run),
            Self::Stat => (stat::PACKAGES, stat::run),
            Self::Numa => (numa::PACKAGES, numa::run),
            Self::Why => (why::PACKAGES, why::run),
            Self::Ceiling => (ceiling::PACKAGES, ceiling::run),
            Self::Latency => (latency::PACKAGES, latency::run),
            Self::Tasks => (tasks::PACKAGES, tasks::run),
            Self::Trace => (trace::PACKAGES, trace::run),
            Self::Formats => (formats::PACKAGES, formats::run),
            Self::Scoreboard => (scoreboard::PACKAGES, scoreboard::run),
            Self::Real => (real::PACKAGES, real::run),
        }
    }

    fn name(self) -> String {
        let value = self.to_possible_value().expect("no benchmark is hidden");
        value.get_name().into()
    }
}

/// What a benchmark works with. It runs as root.
struct Bench {
    rperf: PathBuf,
    perf: PathBuf,
    real: real::Options,
    table: Table,
    /// In Markdown. It is printed last.
    scoreboard: String,
}

impl Bench {
    /// The release build with `arguments`, split at spaces.
    fn rperf(&self, arguments: &str) -> Command {
        command(&self.rperf, arguments)
    }

    /// perf 6.12, with BPF.
    fn perf(&self, arguments: &str) -> Command {
        command(&self.perf, arguments)
    }

    fn record(&mut self, row: Row) {
        eprintln!("{}: {:.3} {}", row.what, row.measured, row.unit);
        self.table.add(&row);
    }

    /// The median of the rounds' own ratios, since the machine's speed drifts from round to round.
    fn record_pairs(&mut self, what: &str, [watched, alone]: [&[f64]; 2], target: Target) {
        let pairs = Vec::from_iter(watched.iter().zip(alone));
        let measured = measure::median(&pairs, |(watched, alone)| *watched / *alone);
        self.record(Row { what, unit: "x", measured, peer_name: "alone", peer: 1.0, target });
    }
}

/// `program` with `arguments`, split at spaces, in a locale whose numbers can be parsed.
fn command(program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).env("LC_ALL", "C");
    command
}

#[derive(clap::Args)]
pub struct Args {
    /// Measure this binary, in place of a release build
    #[arg(long, value_name = "FILE")]
    rperf: Option<PathBuf>,
    /// Compare with this perf, which needs BPF support, in place of building one
    #[arg(long, value_name = "FILE")]
    perf: Option<PathBuf>,
    #[command(flatten)]
    real: real::Options,
    /// The benchmarks to run [default: all]
    #[arg(value_name = "NAME")]
    benchmarks: Vec<Benchmark>,
}

impl Args {
    pub fn run(&self, sh: &Shell) -> Result<()> {
        let benchmarks = match &self.benchmarks[..] {
            [] => Benchmark::value_variants(),
            chosen => chosen,
        };
        let packages: Vec<&str> = benchmarks.iter().flat_map(|b| b.parts().0).copied().collect();
        debian::install(sh, "the benchmarks", &packages)?;
        let rperf = match &self.rperf {
            Some(given) => path::absolute(given)?,
            None => build::release(sh)?,
        };
        let perf = match &self.perf {
            Some(given) => path::absolute(given)?,
            None => perf::build(sh)?,
        };
        let cases = self.real.cases.iter().map(path::absolute).collect::<Result<_, _>>()?;
        let real = real::Options { cases, ..self.real };
        if !sudo::is_root() {
            return sudo::with_workloads(sh, &env::current_exe()?, |xtask| {
                xtask
                    .args(["bench", "--rperf"])
                    .arg(rperf)
                    .arg("--perf")
                    .arg(perf)
                    .arg(format!("--rounds={}", real.rounds))
                    .args(
                        real.cases
                            .iter()
                            .flat_map(|folder| ["--cases".as_ref(), folder.as_os_str()]),
                    )
                    .args(benchmarks.iter().map(|benchmark| benchmark.name()))
            });
        }
        let mut bench =
            Bench { rperf, perf, real, table: Table::default(), scoreboard: String::new() };
        let mut failed = Vec::new();
        for benchmark in benchmarks {
            eprintln!("== Benchmark: {}", benchmark.name());
            if let Err(error) = benchmark.parts().1(&mut bench) {
                eprintln!("{error:#}");
                failed.push(benchmark.name());
            }
        }
        print!("\n{}\n{}", bench.table.render(), bench.scoreboard);
        ensure!(failed.is_empty(), "could not measure: {}", failed.join(", "));
        Ok(())
    }
}
