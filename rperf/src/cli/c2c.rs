//! The flags of `rperf c2c`.

use std::path::PathBuf;

use anyhow::Result;

use super::output::OutputArgs;
use super::target::TargetArgs;
use crate::exit::{Status, bail_usage};
use crate::kernel::bpf;
use crate::kernel::topology::{USUAL_LINE_SIZE, cache_line_size, line_size};
use crate::output::destination::Stream;
use crate::output::values;
use crate::reports::c2c::flags::ViewArgs;
use crate::reports::c2c::live;
use crate::reports::c2c::live::Request;
use crate::reports::c2c::recording;
use crate::reports::c2c::report::{Engine, Report};
use crate::reports::c2c::view::View;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    step: Option<Step>,
    #[command(flatten)]
    live: Live,
}

#[derive(clap::Subcommand)]
enum Step {
    /// Measure, and save the report for `rperf c2c report`
    #[command(mut_arg("output", |arg| arg.short('o').help("Save to this file [default: rperf-c2c.json]")))]
    Record(Record),
    /// Show a recording of `rperf c2c record`, `perf c2c record` or `perf mem record`
    Report(Input),
}

#[derive(clap::Args)]
struct Live {
    #[command(flatten)]
    record: Record,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "How to sample", mut_arg("tid", |arg| arg.short('t')))]
struct Record {
    /// software or hardware [default: hardware where the CPU samples memory accesses]
    #[arg(long, value_parser = values::word::<Engine>)]
    engine: Option<Engine>,
    /// Samples a second on each CPU
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = frequency)]
    frequency: Option<u32>,
    /// Software engine: only sample, and set no watchpoints
    #[arg(long)]
    no_watchpoints: bool,
    /// Hardware engine: ignore loads of fewer cycles than this
    #[arg(short = 'l', long, value_name = "CYCLES")]
    ldlat: Option<u32>,
    /// Sample only user code
    #[arg(short = 'u', long, conflicts_with = "all_kernel")]
    all_user: bool,
    /// Hardware engine: sample only the kernel
    #[arg(short = 'k', long)]
    all_kernel: bool,
    /// Treat two adjacent cache lines as one, as some prefetchers do
    #[arg(long)]
    double_cl: bool,
    /// Show what the eBPF loader does
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
struct Input {
    /// A saved report, a perf.data, or - for standard input; several are merged
    /// [default: rperf-c2c.json or perf.data]
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Treat two adjacent cache lines as one, as some prefetchers do
    #[arg(long)]
    double_cl: bool,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        match self.step {
            None => self.live.record.run(&self.live.view.into()),
            Some(Step::Record(record)) => record.save(),
            Some(Step::Report(input)) => input.run(),
        }
    }
}

impl Record {
    fn save(mut self) -> Result<Status> {
        let output = std::mem::take(&mut self.output);
        super::recording::save("c2c", output, |output| {
            Self { output, ..self }.run(&View::default())
        })
    }

    fn run(self, view: &View) -> Result<Status> {
        if self.verbose {
            bpf::be_verbose();
        }
        let request = Request {
            target: self.target.into(),
            engine: self.engine,
            line_size: line_size(cache_line_size(), self.double_cl),
            frequency: self.frequency,
            uses_watchpoints: !self.no_watchpoints,
            ldlat: self.ldlat,
            user: !self.all_kernel,
            kernel: !self.all_user,
        };
        // In `perf c2c record -- -a CMD`, what follows `--` is more flags.
        if let Some(flag) =
            request.target.command.first().filter(|word| word.as_encoded_bytes().starts_with(b"-"))
        {
            bail_usage!("after `--` comes the command; put {} before it", flag.display());
        }
        let mut outlet = self.output.open::<Report>(Stream::Stdout)?;
        let (report, status) = super::block_on(live::measure(&request))?;
        Ok(status.or(outlet.deliver(&report, view)?))
    }
}

impl Input {
    fn run(self) -> Result<Status> {
        let paths = super::recording::inputs("c2c", self.input)?;
        let mut outlet = self.output.open::<Report>(Stream::Stdout)?;
        let report: Report =
            super::recording::read(&paths, |source| recording::read(source, self.double_cl))?;
        if report.line_size < line_size(USUAL_LINE_SIZE, self.double_cl) {
            bail_usage!("this was recorded without --double-cl; record it again with that flag");
        }
        outlet.deliver(&report, &self.view.into())
    }
}

fn frequency(text: &str) -> Result<u32, String> {
    let hertz = text.trim().to_lowercase().trim_end_matches("hz").trim().parse().ok();
    hertz
        .filter(|hertz| (100..=50_000).contains(hertz))
        .ok_or_else(|| "give a number from 100 to 50000".into())
}
