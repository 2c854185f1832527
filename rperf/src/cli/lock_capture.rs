//! The flags that choose how locks are watched.

use std::time::Duration;

use crate::kernel::bpf;
use crate::output::values;
use crate::reports::lock::Options;

#[derive(clap::Args)]
#[command(next_help_heading = "How to watch")]
#[group(id = "lock_capture")]
pub struct CaptureArgs {
    /// Leave out waits shorter than this, such as 10us
    #[arg(long, value_name = "TIME", value_parser = values::duration_with_unit)]
    min_wait: Option<Duration>,
    /// Do not look for holders, which saves a part of the cost
    #[arg(long)]
    no_lock_owner: bool,
    /// Room for this many locks that are waited for within a quarter of a second
    #[arg(short = 'M', long, value_name = "N", default_value_t = Options::default().lock_slots,
        value_parser = clap::value_parser!(u32).range(1..=1 << 18))]
    map_nr_entries: u32,
    /// Keep this many frames of a stack, from the caller on
    #[arg(long, value_name = "N", default_value_t = Options::default().max_stack,
        value_parser = clap::value_parser!(u32).range(1..=56))]
    max_stack: u32,
    /// Show what is loaded into the kernel, and the verifier's log if that fails
    #[arg(short = 'v', long)]
    verbose: bool,
}

impl From<CaptureArgs> for Options {
    fn from(args: CaptureArgs) -> Self {
        if args.verbose {
            bpf::be_verbose();
        }
        Self {
            holders: !args.no_lock_owner,
            min_wait: args.min_wait.unwrap_or_default(),
            lock_slots: args.map_nr_entries,
            max_stack: args.max_stack,
            ..Self::default()
        }
    }
}
