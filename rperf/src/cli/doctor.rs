//! The flags of `rperf doctor`.

use anyhow::Result;

use super::block_on;
use crate::exit::Status;
use crate::output::destination::{Destination, Stream};
use crate::output::values;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    /// table or json
    #[arg(long, default_value = "table", value_parser = values::word::<Format>)]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let checkup = block_on(async { Ok(crate::doctor::examine()) })?;
        let mut stdout = Destination::Stream(Stream::Stdout);
        let text = match self.format {
            Format::Table => checkup.text(stdout.style()),
            Format::Json => serde_json::to_string(&checkup)? + "\n",
        };
        stdout.write(text.as_bytes()).map(|_| Status::DONE)
    }
}
