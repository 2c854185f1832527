//! The flags of `rperf why`.

use std::path::PathBuf;

use anyhow::Result;

use super::output::{OutputArgs, caller};
use super::target::TargetArgs;
use crate::exit::Status;
use crate::kernel::bpf;
use crate::output::destination::{Destination, Stream};
use crate::output::{document, values};
use crate::reports::why::table::View;
use crate::reports::why::{self, Grouping, Report};
use crate::{analysis, trace};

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
    /// Also save the trace, which `rperf why report -i` analyses again without root or the binaries
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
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
                super::recording::save("why", output, |output| {
                    Record { output, ..record }.run(&View::default())
                })
            }
            Some(Step::Report(Input { input, view, output })) => {
                let mut outlet = output.open::<Report>(Stream::Stdout)?;
                let reports = input.iter().map(|path| {
                    Ok((path.as_path(), super::recording::report_or_trace(path, analysis::why)?))
                });
                outlet.deliver(&document::merge::<Report>(reports)?, &view)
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
        let open = |path: PathBuf| Destination::open(Some(&path), Stream::Stdout, caller());
        let trace_file = self.trace.map(open).transpose()?;
        let (trace, status) = super::block_on(why::record(self.target.into(), self.by))?;
        let status = status.or(outlet.deliver(&analysis::why(&trace), view)?);
        if let Some(mut file) = trace_file {
            file.write(&trace::file::encode(&trace)?)?;
        }
        Ok(status)
    }
}
