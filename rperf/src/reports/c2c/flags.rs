//! The flags that say how a c2c report is shown.

use super::view::{Coalesce, Display, SortKey, View};
use crate::output::values;

#[derive(clap::Args, Default)]
#[group(id = "c2c_view")]
#[command(next_help_heading = "How to show cache lines")]
pub struct ViewArgs {
    /// List and rank lines by tot, lcl or rmt HITMs, or by peer hits
    #[arg(short = 'd', long, value_name = "KIND", value_parser = display)]
    display: Option<Display>,
    /// Keep an offset's rows apart by tid, pid, iaddr or dso [default: iaddr]
    #[arg(short = 'c', long, value_name = "KEY,..", value_delimiter = ',', value_parser = values::word::<Coalesce>)]
    coalesce: Vec<Coalesce>,
    /// samples, reads, writes, tot_hitm, lcl_hitm, rmt_hitm, tot_peer, mean_rmt, mean_lcl,
    /// mean_load, median or stddev
    #[arg(short = 's', long, value_name = "KEY,..", value_delimiter = ',', value_parser = values::word::<SortKey>)]
    sort: Vec<SortKey>,
    /// Show how many CPUs of each NUMA node took part; twice, which CPUs
    #[arg(short = 'N', long, action = clap::ArgAction::Count)]
    node_info: u8,
    /// Show only the totals
    #[arg(long)]
    stats: bool,
    /// Show every contended line and offset, not only the worst
    #[arg(long)]
    show_all: bool,
    /// Do not shorten names to fit the page
    #[arg(long)]
    full_symbols: bool,
    /// Leave out the source column
    #[arg(long)]
    no_source: bool,
    /// Print plain text, as rperf always does
    #[arg(long)]
    stdio: bool,
}

impl From<ViewArgs> for View {
    fn from(args: ViewArgs) -> Self {
        Self {
            display: args.display,
            coalesce: args.coalesce,
            sort: args.sort,
            node_info: args.node_info,
            stats_only: args.stats,
            show_all: args.show_all,
            full_symbols: args.full_symbols,
            no_source: args.no_source,
        }
    }
}

fn display(text: &str) -> Result<Display, String> {
    values::word(text).map_err(|error| match values::duration(text) {
        Ok(_) => format!("{error}, as in perf; for a time, use --duration {text}"),
        Err(_) => error,
    })
}
