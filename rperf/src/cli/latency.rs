//! The flags of `rperf latency`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::output::OutputArgs;
use super::recording::{self, Recording, TraceArgs};
use super::target::TargetArgs;
use crate::analysis;
use crate::exit::{Status, bail_usage};
use crate::kernel::bpf;
use crate::output::destination::Stream;
use crate::output::{Format, document, values};
use crate::reports::latency::table::View;
use crate::reports::latency::{self, Report};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    step: Option<Step>,
    #[command(flatten)]
    record: Record,
    #[command(flatten)]
    view: View,
}

#[derive(clap::Subcommand)]
enum Step {
    /// Measure, and save the report for `rperf latency report`
    #[command(mut_arg("output", |arg| arg.short('o').help("Save to this file [default: rperf-latency.json]")))]
    Record(Record),
    /// Show a recording of `rperf latency record`, or analyse a trace
    Report(Input),
}

#[derive(clap::Args)]
struct Threshold {
    /// Explain what takes this long, such as 50ms [default: 4 times the port's median, and 10 ms
    /// more than it; without requests, 20 ms]
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    slower_than: Option<Duration>,
}

#[derive(clap::Args)]
#[command(mut_arg("duration", |arg| arg.short('d')), mut_arg("tid", |arg| arg.short('t')))]
struct Record {
    #[command(flatten)]
    threshold: Threshold,
    /// Show what the eBPF loader does
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    trace: TraceArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
struct Input {
    /// A saved report or trace, or - for standard input; several are merged
    #[arg(short, long, value_name = "FILE", default_value = "rperf-latency.json")]
    input: Vec<PathBuf>,
    #[command(flatten)]
    threshold: Threshold,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    output: OutputArgs,
}

impl Threshold {
    fn ns(&self) -> Option<u64> {
        self.slower_than.map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl Args {
    pub fn run(self) -> Result<Status> {
        match self.step {
            None => self.record.run(&self.view),
            Some(Step::Record(mut record)) => {
                let output = std::mem::take(&mut record.output);
                recording::save("latency", output, |output| {
                    Record { output, ..record }.run(&View::default())
                })
            }
            Some(Step::Report(input)) => input.run(),
        }
    }
}

impl Record {
    fn run(self, view: &View) -> Result<Status> {
        if self.verbose {
            bpf::be_verbose();
        }
        let mut outlet = self.output.open::<Report>(Stream::Stdout)?;
        let trace_file = self.trace.open(&self.output)?;
        let keeps_trace = trace_file.is_wanted() || outlet.format == Format::Perfetto;
        let recording = latency::record(self.target.into(), self.threshold.ns(), keeps_trace);
        let (report, trace, status) = super::block_on(recording)?;
        let saved = trace.as_ref().map(|trace| trace_file.save(trace)).transpose();
        let status = status.or(outlet.deliver_traced(&report, view, trace.as_ref())?);
        saved.map(|_| status)
    }
}

impl Input {
    fn run(self) -> Result<Status> {
        let Some(slower_than) = self.threshold.ns() else {
            return recording::show::<Report>(&self.input, &self.view, &self.output);
        };
        let mut outlet = self.output.open::<Report>(Stream::Stdout)?;
        let mut last = None;
        let report = document::merge(self.input.iter().map(|path| {
            let Recording::Trace(_, trace) = Recording::open(path)? else {
                bail_usage!(
                    "{} is a report, and --slower-than needs a trace; record with --trace FILE",
                    path.display()
                );
            };
            Ok((path.as_path(), analysis::latency::report(last.insert(trace), Some(slower_than))))
        }))?;
        outlet.deliver_traced(
            &report,
            &self.view,
            last.as_deref().filter(|_| self.input.len() == 1),
        )
    }
}
