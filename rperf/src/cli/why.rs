//! The flags of `rperf why`.

use std::path::PathBuf;

use anyhow::Result;

use super::output::OutputArgs;
use super::recording::{self, TraceArgs};
use super::target::TargetArgs;
use crate::exit::Status;
use crate::kernel::bpf;
use crate::output::destination::Stream;
use crate::output::values;
use crate::reports::why::table::View;
use crate::reports::why::{self, Grouping, Report};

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
    /// Measure, and save the report for `rperf why report`
    #[command(mut_arg("output", |arg| arg.short('o').help("Save to this file [default: rperf-why.json]")))]
    Record(Record),
    /// Show a recording of `rperf why record`
    Report(Input),
}

#[derive(clap::Args)]
#[command(mut_arg("duration", |arg| arg.short('d')), mut_arg("tid", |arg| arg.short('t')))]
struct Record {
    /// Rank the target's processes or cgroups by the cores that they lose [default for the whole
    /// system: process]
    #[arg(long, value_name = "process|cgroup", value_parser = values::word::<Grouping>)]
    by: Option<Grouping>,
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
    #[arg(short, long, value_name = "FILE", default_value = "rperf-why.json")]
    input: Vec<PathBuf>,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        match self.step {
            None => self.record.run(&self.view),
            Some(Step::Record(mut record)) => {
                let output = std::mem::take(&mut record.output);
                recording::save("why", output, |output| {
                    Record { output, ..record }.run(&View::default())
                })
            }
            Some(Step::Report(Input { input, view, output })) => {
                recording::show::<Report>(&input, &view, &output)
            }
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
        let (trace, status) = super::block_on(why::record(self.target.into(), self.by))?;
        Ok(status.or(trace_file.save_and_deliver(&trace, &mut outlet, view)?))
    }
}
