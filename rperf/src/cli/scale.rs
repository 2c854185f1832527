//! The flags of `rperf scale`.

use std::ffi::OsString;
use std::str::FromStr;

use anyhow::Result;
use regex_lite::{Regex, RegexBuilder};

use super::block_on;
use super::output::OutputArgs;
use super::target::SavedArguments;
use crate::exit::Status;
use crate::kernel::id_list::IdList;
use crate::output::NoFlags;
use crate::output::destination::Stream;
use crate::reports::scale::{self, Request};

#[derive(clap::Args)]
#[command(mut_arg("output", |arg| arg.short('o')), next_help_heading = "What to run")]
pub struct Args {
    /// These counts of CPUs, such as 1,2,6 or 1-8 [default: 1, 2, 4 and so on, up to all]
    #[arg(long, value_name = "COUNTS", value_parser = IdList::from_str)]
    cpus: Option<IdList>,
    /// Timed runs on each count
    #[arg(short, long, alias = "repeat", value_name = "N", default_value_t = 3,
        value_parser = clap::value_parser!(u32).range(1..=10_000))]
    runs: u32,
    /// Runs at the start that only warm the caches
    #[arg(short, long, value_name = "N", default_value_t = 1,
        value_parser = clap::value_parser!(u32).range(..=10_000))]
    warmup: u32,
    /// A shell command to run before each run, such as 'make clean'
    #[arg(long, value_name = "SCRIPT")]
    prepare: Option<OsString>,
    /// Take speed from the output, and not from the time: the number in this pattern's last match
    #[arg(long, value_name = "REGEX", value_parser = metric)]
    metric: Option<Regex>,
    /// Leave out the traced run on each count, which finds the causes of the gap
    #[arg(long)]
    no_why: bool,
    /// Let the command write to the terminal
    #[arg(long, conflicts_with = "metric")]
    show_output: bool,
    /// Under sudo, run the command as the user who called sudo
    #[arg(long)]
    as_user: bool,
    #[command(flatten)]
    saved_arguments: SavedArguments,
    /// The command. Its count of CPUs is in RPERF_CPUS, and replaces each n in braces
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let mut outlet = self.output.open(Stream::Stdout)?;
        let request = Request {
            command: self.command,
            counts: self.cpus,
            runs: self.runs,
            warmup: self.warmup,
            prepare: self.prepare,
            metric: self.metric,
            traces: !self.no_why,
            shows_output: self.show_output,
            as_user: self.as_user,
            saved_arguments: self.saved_arguments.into(),
        };
        outlet.deliver(&block_on(scale::measure(&request))?, &NoFlags {})
    }
}

/// `^` and `$` stand for the ends of a line, as in grep.
fn metric(pattern: &str) -> Result<Regex, regex_lite::Error> {
    RegexBuilder::new(pattern).multi_line(true).build()
}
