//! The flags of `rperf diff`.

use std::path::PathBuf;

use anyhow::Result;

use super::output::OutputArgs;
use super::recording::Recording;
use crate::exit::Status;
use crate::output::destination::Stream;
use crate::output::diff::{Diff, Saved, View};
use crate::output::finding::Per;
use crate::output::{Report, values};
use crate::reports::{self, PerKind};

#[derive(clap::Args)]
#[command(mut_arg("output", |arg| arg.short('o')))]
pub struct Args {
    /// A saved report or trace
    before: PathBuf,
    /// A later one of the same kind
    after: PathBuf,
    /// Compare amounts per second or per run [default: run for a command under stat, else second]
    #[arg(long, value_name = "second|run", value_parser = values::word::<Per>)]
    per: Option<Per>,
    /// A change up to this percentage counts as none [default: the noise, or else 10]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    threshold: Option<f64>,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    output: OutputArgs,
}

/// How to compare two reports of one kind.
struct Comparer {
    schema: &'static str,
    compare: fn(&Args, Recording) -> Result<Diff>,
}

impl PerKind for Comparer {
    fn of<R: Report>() -> Self {
        Self { schema: R::SCHEMA, compare: Args::compare::<R> }
    }
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let mut outlet = self.output.open::<Diff>(Stream::Stdout)?;
        let before = Recording::open(&self.before)?;
        let comparers = reports::all::<Comparer>();
        let diff = (before.kind(&comparers, |it| it.schema)?.compare)(&self, before)?;
        outlet.deliver(&diff, &self.view)
    }

    fn compare<R: Report>(&self, before: Recording) -> Result<Diff> {
        let saved = |recording: Recording| {
            anyhow::Ok(Saved::<R> {
                file: recording.path().display().to_string(),
                report: recording.parse()?.0,
            })
        };
        Diff::of([saved(before)?, saved(Recording::open(&self.after)?)?], self.per, self.threshold)
    }
}

fn percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    number
        .filter(|n| n.is_finite() && *n >= 0.0)
        .ok_or_else(|| "give a percentage such as 5".into())
}
