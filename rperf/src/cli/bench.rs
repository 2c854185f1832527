//! The flags of `rperf bench`.

mod mem;

use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;

use super::output::OutputArgs;
use crate::exit::Status;
use crate::kernel::id_list::IdList;
use crate::output::NoFlags;
use crate::output::destination::Stream;
use crate::output::values;
use crate::reports::bench::loops::{Access, Kernel};
use crate::reports::bench::matrix;
use crate::reports::bench::matrix::MatrixRequest;
use crate::reports::bench::{Machine, cores};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(clap::Subcommand)]
enum Benchmark {
    /// Memory bandwidth, thread by thread; or between each pair of nodes
    Numa(Box<NumaArgs>),
    /// The time that a cache line takes between each pair of CPUs
    C2c(CoreArgs),
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
struct NumaArgs {
    #[command(subcommand)]
    kind: Option<NumaKind>,
    #[command(flatten)]
    mem: mem::Args,
}

#[derive(clap::Subcommand)]
enum NumaKind {
    /// Memory bandwidth, with perf's flags [default]
    Mem(Box<mem::Args>),
    /// Bandwidth and latency from each node's CPUs to each node's memory
    Matrix(MatrixArgs),
}

#[derive(clap::Args)]
struct MatrixArgs {
    /// Memory for each pair of nodes, in MiB or with a unit [default: well beyond the cache]
    #[arg(long, value_parser = mem::size)]
    size: Option<u64>,
    /// At most this many threads on a node [default: one for each CPU]
    #[arg(short = 't', long = "nr_threads", alias = "nr-threads", value_name = "N", value_parser = mem::count)]
    threads: Option<usize>,
    /// Time for the bandwidth of each pair of nodes
    #[arg(short = 's', long = "nr_secs", aliases = ["nr-secs", "duration"], default_value = "1", value_parser = values::positive_duration)]
    time: Duration,
    #[command(flatten)]
    access: mem::AccessArgs,
    /// avx512, avx2, neon, portable or scalar [default: the fastest]
    #[arg(long, value_parser = values::word::<Kernel>)]
    kernel: Option<Kernel>,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
struct CoreArgs {
    /// These CPUs, such as 0,2-5 [default: all that rperf may run on]
    #[arg(short = 'C', long, alias = "cpu", value_name = "LIST", value_parser = IdList::from_str)]
    cpus: Option<IdList>,
    /// Time for each pair [default: from 2ms to 200ms, for about 10s in all]
    #[arg(short = 's', long = "nr_secs", aliases = ["nr-secs", "duration"], value_parser = values::positive_duration)]
    time: Option<Duration>,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        match self.benchmark {
            Benchmark::Numa(args) => match args.kind {
                None => args.mem.run(),
                Some(NumaKind::Mem(args)) => args.run(),
                Some(NumaKind::Matrix(args)) => args.run(),
            },
            Benchmark::C2c(args) => {
                let mut outlet = args.output.open(Stream::Stdout)?;
                let report =
                    cores::measure(args.cpus, args.time, &Machine::prepare()?, args.quiet)?;
                outlet.deliver(&report, &NoFlags {})
            }
        }
    }
}

impl MatrixArgs {
    fn run(self) -> Result<Status> {
        let request = MatrixRequest {
            bytes: self.size,
            threads: self.threads,
            time: self.time,
            access: self.access.access()?.unwrap_or(Access::Read),
            kernel: self.kernel,
            quiet: self.quiet,
        };
        let mut outlet = self.output.open(Stream::Stdout)?;
        outlet.deliver(&matrix::measure(&request, &Machine::prepare()?)?, &NoFlags {})
    }
}
