//! The flags that choose how a lock report is shown.

use super::report::{Grouping, Kind, Scope};
use super::view::{Field, View};
use crate::output::values;
use crate::sources::locks::Options;

#[derive(clap::Args, Clone, Copy, Default)]
#[group(id = "lock_scope")]
pub struct ScopeArgs {
    /// The kernel's locks
    #[arg(long)]
    kernel: bool,
    /// User-space locks [default: both with a named target, else the kernel's]
    #[arg(long)]
    user: bool,
}

impl ScopeArgs {
    /// The one kind of lock that was asked for, if it was one.
    pub fn only(self) -> Option<Scope> {
        (self.kernel != self.user).then_some(if self.user { Scope::User } else { Scope::Kernel })
    }

    pub fn applied_to(self, options: Options) -> Options {
        Options {
            kernel: self.kernel || !self.user,
            user: (self.kernel || self.user).then_some(self.user),
            ..options
        }
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "What to show")]
#[group(id = "lock_view")]
pub struct ViewArgs {
    #[command(flatten)]
    pub scope: ScopeArgs,
    /// A row for each thread
    #[arg(short = 't', long, group = "grouping")]
    threads: bool,
    /// A row for each lock, not for each class of lock
    #[arg(short = 'l', long, group = "grouping")]
    lock_addr: bool,
    /// A row for each cgroup
    #[arg(long, group = "grouping")]
    lock_cgroup: bool,
    /// Also sum the waiting that each holding thread caused
    #[arg(short = 'o', long)]
    pub lock_owner: bool,
    /// Sort by acquired, contended, avg_wait, wait_total, wait_max, wait_min or wait_p99
    #[arg(short = 'k', long, value_parser = values::word::<Field>)]
    key: Option<Field>,
    /// The columns to show, from the same words
    #[arg(short = 'F', long, value_name = "KEY,..", value_delimiter = ',', value_parser = values::word::<Field>)]
    field: Vec<Field>,
    /// Only this many rows
    #[arg(short = 'E', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    entries: Option<u32>,
    /// Only these locks, by name or address
    #[arg(short = 'L', long, value_name = "LOCK,..", value_delimiter = ',')]
    lock_filter: Vec<String>,
    /// Only these types, such as mutex,rwsem:W
    #[arg(short = 'Y', long, value_name = "TYPE,..", value_delimiter = ',', value_parser = Kind::parse)]
    type_filter: Vec<Kind>,
    /// Only locks with a waiter whose stack has one of these functions
    #[arg(short = 'S', long, value_name = "FUNCTION,..", value_delimiter = ',')]
    callstack_filter: Vec<String>,
    /// Draw the distribution of each lock's waits
    #[arg(long)]
    histogram: bool,
    /// Show the callers of each site
    #[arg(long)]
    stacks: bool,
    /// Show where threads waited for no lock, and who woke them
    #[arg(long)]
    idle: bool,
    /// Only the rows
    #[arg(short = 'q', long)]
    quiet: bool,
    /// perf's lines, with this between the fields
    #[arg(short = 'x', long, value_name = "SEP", conflicts_with = "format", value_parser = separator)]
    field_separator: Option<String>,
}

fn separator(text: &str) -> Result<String, String> {
    match text {
        "\\t" => Ok("\t".into()),
        "" | ":" | "+" | "." | "_" => {
            Err("names contain that; choose a separator such as , or ;".into())
        }
        _ => Ok(text.into()),
    }
}

impl From<ViewArgs> for View {
    fn from(args: ViewArgs) -> Self {
        let groupings = [
            (args.threads, Grouping::Thread),
            (args.lock_addr, Grouping::Address),
            (args.lock_cgroup, Grouping::Cgroup),
        ];
        Self {
            grouping: groupings
                .iter()
                .find(|(is_asked, _)| *is_asked)
                .map_or(Grouping::Class, |asked| asked.1),
            sort: args.key.unwrap_or_default(),
            fields: args.field,
            entries: args.entries.map(|entries| entries as usize),
            scope: args.scope.only(),
            types: args.type_filter,
            locks: args.lock_filter,
            callers: args.callstack_filter,
            histogram: args.histogram,
            owners: args.lock_owner,
            stacks: args.stacks,
            idle: args.idle,
            quiet: args.quiet,
            separator: args.field_separator,
        }
    }
}
