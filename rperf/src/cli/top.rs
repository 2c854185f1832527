//! The flags of `rperf top`.

use std::time::Duration;

use anyhow::Result;

use super::block_on;
use super::lock_capture::CaptureArgs;
use super::output::OutputArgs;
use super::target::TargetArgs;
use crate::exit::Status;
use crate::live::top;
use crate::output::destination::Stream;
use crate::output::values;
use crate::reports::lock::flags::ScopeArgs;
use crate::reports::lock::report::Kind;
use crate::reports::lock::{Field, Options, View};
use crate::targets::TargetSpec;

/// What `top` and `serve` watch.
#[derive(clap::Args)]
pub struct WatchArgs {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    capture: CaptureArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

impl WatchArgs {
    pub fn request(self) -> (TargetSpec, Options) {
        (self.target.into(), self.scope.applied_to(self.capture.into()))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to show")]
pub struct Args {
    /// The time between refreshes
    #[arg(short, long, alias = "interval", value_name = "TIME", default_value = "1s", value_parser = delay)]
    delay: Duration,
    /// Sort by contended, avg_wait, wait_total, wait_max or wait_p99
    #[arg(long, alias = "sort", short = 's', default_value = "wait_total", value_parser = column)]
    key: Field,
    /// Only these locks, by name or address
    #[arg(short = 'L', long, value_name = "LOCK,..", value_delimiter = ',')]
    lock_filter: Vec<String>,
    /// Only these types, such as mutex,rwsem:W
    #[arg(short = 'Y', long, value_name = "TYPE,..", value_delimiter = ',', value_parser = Kind::parse)]
    type_filter: Vec<Kind>,
    /// This many rows in the report that is printed at the end
    #[arg(short = 'E', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    entries: Option<u32>,
    /// Leave out the bar of the cores' budget, and the cost of watching the scheduler
    #[arg(long)]
    no_budget: bool,
    #[command(flatten)]
    watch: WatchArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let mut outlet = self.output.open(Stream::Stdout)?;
        let (spec, options) = self.watch.request();
        let order = View { sort: self.key, ..View::default() };
        let view = View { locks: self.lock_filter, types: self.type_filter, ..order.clone() };
        let (totals, status) =
            block_on(top::run(spec, options, view, self.delay, !self.no_budget))?;
        let closing = View { entries: self.entries.map(|entries| entries as usize), ..order };
        Ok(status.or(outlet.deliver(&totals, &closing)?))
    }
}

fn delay(text: &str) -> Result<Duration, String> {
    let delay = Some(values::duration(text)?).filter(|delay| delay.as_millis() >= 100);
    delay.ok_or_else(|| "give at least 100ms".into())
}

fn column(text: &str) -> Result<Field, String> {
    let field = values::word(text).ok().filter(|field| top::COLUMNS.contains(field));
    field.ok_or_else(|| "choose from contended, avg_wait, wait_total, wait_max, wait_p99".into())
}
