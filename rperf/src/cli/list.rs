//! The flags of `rperf list`.

use anyhow::Result;

use crate::exit::Status;
use crate::output::destination::{Destination, Stream};
use crate::output::values;
use crate::reports::stat::list;
use crate::text::console;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

#[derive(clap::Args)]
pub struct Args {
    /// A kind (hw, cache, sw, pmu, tracepoint), part of a name, or a pattern such as 'sched:*'
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// table, json or csv
    #[arg(long, default_value = "table", value_parser = values::word::<Format>)]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let events = list::events(&self.filters);
        let mut destination = Destination::Stream(Stream::Stdout);
        let text = match self.format {
            Format::Table => list::as_table(&events, destination.style()),
            Format::Json => {
                format!("{}\n", serde_json::json!({"schema": "rperf.list/1", "events": events}))
            }
            Format::Csv => list::as_csv(&events)?,
        };
        destination.write(text.as_bytes())?;
        if events.is_empty() {
            console::note("this machine can count no such event; `rperf list` shows them all");
        }
        Ok(Status::DONE)
    }
}
