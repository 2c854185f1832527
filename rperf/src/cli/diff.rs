//! The flags of `rperf diff`.

use std::path::PathBuf;

use anyhow::Result;

use super::output::OutputArgs;
use super::report::for_its_kind;
use super::values;
use crate::exit::Status;
use crate::output::Render;
use crate::output::compare::diff::{Compared, Diff, Per, Source};
use crate::output::destination::Stream;
use crate::output::saved::{Document, Saved};

#[derive(clap::Args)]
#[command(mut_arg("output", |arg| arg.short('o')))]
pub struct Args {
    /// A saved report
    before: PathBuf,
    /// A later one of the same kind
    after: PathBuf,
    /// Compare amounts per second or per run [default: run for a command under stat, else second]
    #[arg(long, value_name = "second|run", value_parser = values::word::<Per>)]
    per: Option<Per>,
    /// A change up to this percentage counts as none [default: the noise, or else 10]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    threshold: Option<f64>,
    /// The most entries that a table shows of locks, lines or counters
    #[arg(short = 'E', long, value_name = "N", default_value = "30")]
    entries: usize,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let mut outlet = self.output.open::<Diff>(Stream::Stdout)?;
        let before = Document::open(&self.before)?;
        let diff = for_its_kind!(before, R => self.compare::<R>(before))?;
        outlet.deliver(&diff, &self.entries)
    }

    fn compare<R: Saved + Render + Compared>(&self, before: Document) -> Result<Diff> {
        let reports: [R; 2] = [before.parse()?, Document::open(&self.after)?.parse()?];
        let sides = [(&self.before, &reports[0]), (&self.after, &reports[1])];
        let sides = sides.map(|(path, report)| Source {
            file: path.display().to_string(),
            header: report.header(),
            report,
        });
        Diff::of(sides, self.per, self.threshold)
    }
}

fn percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    number
        .filter(|n| n.is_finite() && *n >= 0.0)
        .ok_or_else(|| "give a percentage such as 5".into())
}
