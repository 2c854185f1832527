//! The flags that say what to watch, and for how long.

use std::ffi::OsString;
use std::str::FromStr;
use std::time::Duration;

use crate::kernel::id_list::IdList;
use crate::output::values;
use crate::target::TargetSpec;

/// A command that has perf's short form of `--duration` or `--tid` adds it with
/// `#[command(mut_arg("duration", |arg| arg.short('d')))]`.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "What to watch")]
pub struct TargetArgs {
    /// The whole system, also while a command runs [default without another target]
    #[arg(short = 'a', long = "all-cpus", visible_alias = "all")]
    all: bool,
    /// These processes, with the threads and children that they start
    #[arg(short = 'p', long, value_name = "PID,..", value_delimiter = ',', value_parser = pid)]
    pid: Vec<u32>,
    /// These threads
    #[arg(long, value_name = "TID,..", value_delimiter = ',', value_parser = pid)]
    tid: Vec<u32>,
    /// These cgroups (version 2), and those below them
    #[arg(
        short = 'G',
        long,
        alias = "cgroup-filter",
        value_name = "PATH,..",
        value_delimiter = ','
    )]
    cgroup: Vec<String>,
    /// These CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST", value_parser = IdList::from_str)]
    cpu: Option<IdList>,
    /// Stop after this long, such as 5, 500ms or 2m
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    duration: Option<Duration>,
    /// Under sudo, run the command as the user who called sudo
    #[arg(long, requires = "command")]
    as_user: bool,
    /// A command to run and watch, with its children
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl From<TargetArgs> for TargetSpec {
    fn from(args: TargetArgs) -> Self {
        Self {
            command: args.command,
            all: args.all,
            pids: args.pid,
            tids: args.tid,
            cgroups: args.cgroup,
            cpus: args.cpu,
            duration: args.duration,
            as_user: args.as_user,
        }
    }
}

/// One process or thread id of a comma-separated list.
fn pid(text: &str) -> Result<u32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|pid| (1..=i32::MAX as u32).contains(pid))
        .ok_or_else(|| "give ids as numbers, such as 4120 or 4120,4133".into())
}
