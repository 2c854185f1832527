//! The flags of `rperf stat`.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::{ArgAction, ArgGroup};

use super::block_on;
use super::output::OutputArgs;
use super::target::TargetArgs;
use crate::exit::{Status, bail_usage};
use crate::output::Format;
use crate::output::destination::Stream;
use crate::output::values;
use crate::reports::stat;
use crate::reports::stat::{Layout, LayoutArgs, Report, Request, View};
use crate::schema::counter::Aggregation;
use crate::targets::{Children, TargetSpec};

#[derive(clap::Args)]
#[command(
    mut_arg("output", |arg| arg.short('o')),
    mut_arg("tid", |arg| arg.short('t')),
    mut_arg("pid", |arg| arg.help("These processes, with the threads and children that they start")),
    group(ArgGroup::new("parts").multiple(false)),
    next_help_heading = "What to count"
)]
pub struct Args {
    /// Events, such as cycles:u,{branches,branch-misses},sched:sched_switch; see `rperf list`
    #[arg(short, long, value_name = "EVENT,..")]
    event: Vec<String>,
    /// Add cache events; -dd and -ddd add more
    #[arg(short, long, action = ArgAction::Count)]
    detailed: u8,
    /// Count no event, and only take the time
    #[arg(short, long, conflicts_with_all = ["event", "detailed"])]
    null: bool,
    /// Count user code only
    #[arg(long, conflicts_with = "all_kernel")]
    all_user: bool,
    /// Count kernel code only
    #[arg(long)]
    all_kernel: bool,
    /// Leave out the threads and children that the target starts
    #[arg(short = 'i', long)]
    no_inherit: bool,
    /// Count each event in each of these cgroups
    #[arg(long, value_name = "PATH,..", value_delimiter = ',', conflicts_with = "cgroup")]
    for_each_cgroup: Vec<String>,
    /// Run N times, and show the means with their standard errors
    #[arg(short, long, value_name = "N", default_value = "1", value_parser = runs)]
    repeat: u32,
    /// Show the counts of each interval, in milliseconds or with a unit
    #[arg(short = 'I', long, value_name = "MS", value_parser = milliseconds, conflicts_with = "repeat")]
    interval_print: Option<Duration>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", requires = "interval_print", value_parser = clap::value_parser!(u64).range(1..))]
    interval_count: Option<u64>,
    /// Like --duration, in milliseconds
    #[arg(long, value_name = "MS", value_parser = milliseconds, conflicts_with = "duration")]
    timeout: Option<Duration>,

    /// A row for each CPU
    #[arg(short = 'A', long, group = "parts", help_heading = "Rows")]
    no_aggr: bool,
    /// A row for each thread of -p, -t or -a
    #[arg(long, group = "parts", help_heading = "Rows")]
    per_thread: bool,
    /// A row for each core
    #[arg(long, group = "parts", help_heading = "Rows")]
    per_core: bool,
    /// A row for each die
    #[arg(long, group = "parts", help_heading = "Rows")]
    per_die: bool,
    /// A row for each socket
    #[arg(long, group = "parts", help_heading = "Rows")]
    per_socket: bool,
    /// A row for each NUMA node
    #[arg(long, group = "parts", help_heading = "Rows")]
    per_node: bool,

    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    layout: LayoutArgs,
}

impl Args {
    pub fn run(mut self) -> Result<Status> {
        let mut view = View::from(self.layout.clone());
        let request = self.request()?;
        let mut outlet = self.output.open::<Report>(Stream::Stderr)?;
        let is_text = outlet.format == Format::Table;
        // Scripts skip the two lines with which perf starts such a file.
        let is_file = self.output.output.as_ref().is_some_and(|path| path.as_os_str() != "-");
        if is_file && matches!(view.layout, Layout::Separated(_)) {
            view.started_on =
                Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
        }

        let (mut intervals, mut is_first) = (Vec::new(), true);
        let (mut report, status) = block_on(stat::capture(&request, |interval| {
            if !is_text {
                intervals.push(interval);
                return Ok(true);
            }
            let text =
                view.interval(&interval, std::mem::take(&mut is_first), outlet.destination.style());
            outlet.destination.write(text.as_bytes())
        }))?;
        report.intervals = intervals;
        view.already_shown = !is_first;
        Ok(status.or(outlet.deliver(&report, &view)?))
    }

    fn request(&mut self) -> Result<Request> {
        let mut target = TargetSpec::from(std::mem::take(&mut self.target));
        if target.children == Children::All {
            target.children = Children::New;
        }
        target.cgroups.extend_from_slice(&self.for_each_cgroup);
        target.duration = target.duration.or(self.timeout);
        if self.repeat > 1 && target.command.is_empty() && target.duration.is_none() {
            bail_usage!("-r needs runs that end; give a command or --duration");
        }
        let parts = [
            (self.no_aggr, Aggregation::Cpu),
            (self.per_thread, Aggregation::Thread),
            (self.per_core, Aggregation::Core),
            (self.per_die, Aggregation::Die),
            (self.per_socket, Aggregation::Socket),
            (self.per_node, Aggregation::Node),
        ];
        Ok(Request {
            target,
            events: (self.null || !self.event.is_empty()).then(|| self.event.clone()),
            detail: self.detailed.into(),
            privilege: self.all_user.then_some('u').or(self.all_kernel.then_some('k')),
            in_each_cgroup: !self.for_each_cgroup.is_empty(),
            inherit: !self.no_inherit,
            per: parts.into_iter().find_map(|(is_asked, kind)| is_asked.then_some(kind)),
            runs: self.repeat,
            interval: self.interval_print,
            most_intervals: self.interval_count,
        })
    }
}

fn runs(text: &str) -> Result<u32, String> {
    let runs = text.trim().parse().ok().filter(|runs| (1..=1_000_000).contains(runs));
    runs.ok_or_else(|| "give a number of runs from 1 to 1000000".into())
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    let unit = if text.trim().parse::<f64>().is_ok() { "ms" } else { "" };
    let time = values::duration(&format!("{}{unit}", text.trim())).ok();
    time.filter(|time| *time >= Duration::from_millis(1))
        .ok_or_else(|| "give at least a millisecond, such as 100, 500ms or 2s".into())
}
