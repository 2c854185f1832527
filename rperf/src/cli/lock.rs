//! The flags of `rperf lock`, and of its perf-like subcommands.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::lock_capture::CaptureArgs;
use super::output::{Outlet, OutputArgs};
use super::target::TargetArgs;
use super::{block_on, recording};
use crate::exit::{Status, bail_usage};
use crate::output::destination::Stream;
use crate::output::values;
use crate::reports::lock;
use crate::reports::lock::flags::{ScopeArgs, ViewArgs};
use crate::reports::lock::report::{Grouping, Scope};
use crate::reports::lock::{Options, Report, View};
use crate::targets::TargetSpec;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// How many single locks and threads are kept apart when they are asked for, or may be later.
const MANY_PARTS: usize = 16_384;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    live: Live,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Watch locks and print the report; the same as `rperf lock`
    #[command(alias = "con")]
    Contention(Live),
    /// Watch locks and save the report, with threads and cgroups told apart
    Record(Record),
    /// Show saved reports, or what `perf lock record` wrote
    Report(Reopen),
    #[command(hide = true, alias = "script")]
    Info,
}

#[derive(clap::Args)]
#[command(mut_arg("duration", |arg| arg.short('d')))]
struct Watch {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    capture: CaptureArgs,
    /// Count all acquisitions of the kernel's mutexes and rwsems, and time the holds; costs more
    #[arg(long, help_heading = "How to watch")]
    acquired: bool,
    /// Count the cycles and instructions that spinning burns; needs a PMU
    #[arg(long, help_heading = "How to watch")]
    counters: bool,
    /// Accepted for perf's sake: rperf always uses BPF
    #[arg(short = 'b', long, help_heading = "How to watch")]
    use_bpf: bool,
}

#[derive(clap::Args)]
struct Live {
    #[command(flatten)]
    watch: Watch,
    /// Print a report of each such period, as it ends
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration, help_heading = "How to watch")]
    interval: Option<Duration>,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
#[command(mut_arg("output", |arg| arg.short('o').help("The file to save to [default: rperf-lock.json]")))]
#[command(mut_arg("format", |arg| arg.hide(true)))]
struct Record {
    #[command(flatten)]
    watch: Watch,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
struct Reopen {
    /// A saved report or a perf.data; several are merged [default: rperf-lock.json or perf.data]
    #[arg(short = 'i', long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// The kernel's symbols, for a perf.data from another machine or an earlier boot
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// Accepted for perf's sake: locks of one class share a row unless -l is given
    #[arg(short = 'c', long, conflicts_with = "lock_addr")]
    combine_locks: bool,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        match self.action.unwrap_or(Action::Contention(self.live)) {
            Action::Contention(live) => live.run(),
            Action::Record(record) => record.run(),
            Action::Report(reopen) => reopen.run(),
            Action::Info => bail_usage!(
                "rperf has no `lock info` or `lock script`; try `lock report -t` or `lock report -l`"
            ),
        }
    }
}

impl Watch {
    fn request(self, scope: ScopeArgs) -> Result<(TargetSpec, Options)> {
        if scope.only() == Some(Scope::User) && (self.acquired || self.counters) {
            bail_usage!(
                "--acquired and --counters are for the kernel's locks; add --kernel, or drop --user"
            );
        }
        let options = Options {
            acquired: self.acquired,
            counters: self.counters,
            ..scope.applied_to(self.capture.into())
        };
        Ok((self.target.into(), options))
    }
}

impl Live {
    fn run(self) -> Result<Status> {
        let (spec, mut options) = self.watch.request(self.view.scope)?;
        if self.view.lock_owner && !options.holders {
            bail_usage!("-o shows the holders that --no-lock-owner leaves out; give one of them");
        }
        if self.interval.is_some_and(|interval| interval < SHORTEST_INTERVAL) {
            bail_usage!("--interval must be at least 10ms");
        }
        let view = View::from(self.view);
        options.by_thread = view.grouping == Grouping::Thread;
        options.by_cgroup = view.grouping == Grouping::Cgroup;
        if view.grouping != Grouping::Class || view.is_filtered() {
            options.most_parts = MANY_PARTS;
        }
        let outlet = match self.interval {
            Some(_) => self.output.open_series(Stream::Stdout)?,
            None => self.output.open(Stream::Stdout)?,
        };
        watch(spec, options, self.interval, &view, outlet)
    }
}

impl Record {
    fn run(self) -> Result<Status> {
        let (spec, options) = self.watch.request(self.scope)?;
        let options =
            Options { by_thread: true, by_cgroup: true, most_parts: MANY_PARTS, ..options };
        recording::save("lock", self.output, |output| {
            watch(spec, options, None, &View::default(), output.open(Stream::Stdout)?)
        })
    }
}

impl Reopen {
    fn run(self) -> Result<Status> {
        let inputs = recording::inputs("lock", self.input)?;
        let (view, mut outlet) = (View::from(self.view), self.output.open(Stream::Stdout)?);
        let report: Report = recording::read(&inputs, |source| {
            lock::recording::read(source, self.kallsyms.as_deref())
        })?;
        view.check(&report)?;
        outlet.deliver(&report, &view)
    }
}

fn watch(
    spec: TargetSpec,
    options: Options,
    interval: Option<Duration>,
    view: &View,
    mut outlet: Outlet<Report>,
) -> Result<Status> {
    let mut gate = Status::DONE;
    let (last, command) = block_on(lock::watch(spec, options, interval, |report| {
        gate = gate.or(outlet.deliver(report, view)?);
        Ok(outlet.has_reader)
    }))?;
    Ok(command.or(gate).or(outlet.deliver(&last, view)?))
}
