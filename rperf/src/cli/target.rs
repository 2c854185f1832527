//! The flags that say what to watch, and for how long.

use std::ffi::OsString;
use std::str::FromStr;
use std::time::Duration;

use super::ids::{self, Ids};
use crate::kernel::id_list::IdList;
use crate::output::values;
use crate::targets::{Arguments, Children, TargetSpec};

/// A command that has perf's short form of `--duration` or `--tid` adds it with
/// `#[command(mut_arg("duration", |arg| arg.short('d')))]`.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "What to watch")]
pub struct TargetArgs {
    /// The whole system, also while a command runs [default without another target]
    #[arg(short = 'a', long = "all-cpus", visible_alias = "all")]
    all: bool,
    /// These processes, with all their descendants
    #[arg(short = 'p', long, value_name = "PID,..", value_parser = ids::parse)]
    pid: Vec<Ids>,
    /// With -p, leave out the processes' children
    #[arg(long, requires = "pid")]
    no_children: bool,
    /// These threads
    #[arg(long, value_name = "TID,..", value_parser = ids::parse)]
    tid: Vec<Ids>,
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
    #[command(flatten)]
    saved_arguments: SavedArguments,
    /// A command to run and watch, with its children
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args, Default)]
pub struct SavedArguments {
    /// Show and save whole command lines, with any passwords in them [default: the program and the
    /// arguments that name files]
    #[arg(long)]
    save_arguments: bool,
}

impl From<SavedArguments> for Arguments {
    fn from(flag: SavedArguments) -> Self {
        if flag.save_arguments { Self::All } else { Self::Files }
    }
}

impl From<TargetArgs> for TargetSpec {
    fn from(args: TargetArgs) -> Self {
        Self {
            command: args.command,
            saved_arguments: args.saved_arguments.into(),
            all: args.all,
            pids: args.pid.into_iter().flat_map(|ids| ids.0).collect(),
            children: if args.no_children { Children::None } else { Children::All },
            tids: args.tid.into_iter().flat_map(|ids| ids.0).collect(),
            cgroups: args.cgroup,
            cpus: args.cpu,
            duration: args.duration,
            as_user: args.as_user,
            ..Self::default()
        }
    }
}
