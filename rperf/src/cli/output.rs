//! The flags that say where a report goes, in which format, and what in it fails the command.

mod conditions;

use std::io::IsTerminal;
use std::marker::PhantomData;
use std::path::PathBuf;

use anyhow::Result;

use super::values;
use crate::exit::{Status, Usage, bail_usage};
use crate::output::compare::gate;
use crate::output::compare::gate::{Condition, Gated};
use crate::output::destination::{Destination, Stream};
use crate::output::export;
use crate::output::export::Export;
use crate::output::{console, units};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
    Html,
    Folded,
    FoldedHolders,
    Pprof,
    /// perf's own lines, which `bench numa mem` makes in place of its table.
    Perf,
}

/// A command that has perf's `-o` adds it with `#[command(mut_arg("output", |arg| arg.short('o')))]`.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// table, json, csv or html; for stacks folded, folded-holders or pprof [default: table]
    #[arg(long, value_parser = values::word::<Format>)]
    pub format: Option<Format>,
    /// Write the report to this file, replacing it in one step
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Exit with 3 if this holds, such as 'wait_max > 10ms' or false-sharing; may be repeated
    #[arg(long, alias = "fail_if", value_name = "CONDITION")]
    pub fail_if: Vec<String>,
}

impl OutputArgs {
    /// Checks, before anything is measured, that a report of type `R` can be delivered.
    pub fn open<R: Export + Gated>(&self, default: Stream) -> Result<Outlet<R>> {
        let format = self.format.unwrap_or(Format::Table);
        match (format, R::PROFILES) {
            (Format::Perf, _) => bail_usage!("--format perf is only for `bench numa mem`"),
            (Format::Folded | Format::Pprof, 0) => {
                bail_usage!(
                    "only lock and c2c reports have stacks; choose table, json, csv or html"
                )
            }
            (Format::FoldedHolders, ..2) => bail_usage!("only lock reports have holders"),
            _ => {}
        }
        let parse = |text: &String| {
            conditions::parse::<R>(text).map_err(|why| Usage(format!("--fail-if '{text}': {why}")))
        };
        let conditions = self.fail_if.iter().map(parse).collect::<Result<Vec<_>, _>>()?.concat();
        let destination = Destination::open(self.output.as_deref(), default)?;
        let is_stdout = matches!(destination, Destination::Stream(Stream::Stdout));
        if format == Format::Pprof && is_stdout && std::io::stdout().is_terminal() {
            bail_usage!("pprof's format is binary; add --output FILE");
        }
        Ok(Outlet {
            format,
            destination,
            conditions,
            has_reader: true,
            deliveries: 0,
            report: PhantomData,
        })
    }

    /// Like [`Self::open`], for a command that delivers one report after another.
    pub fn open_series<R: Export + Gated>(&self, default: Stream) -> Result<Outlet<R>> {
        if matches!(self.format, Some(Format::Html | Format::Pprof)) {
            bail_usage!("html and pprof hold one report; leave --interval out, or choose json");
        }
        self.open(default)
    }

    /// Takes `--format perf` away, for a command that shows it as a kind of table.
    pub fn take_perf_format(&mut self) -> bool {
        self.format.take_if(|format| *format == Format::Perf).is_some()
    }
}

pub struct Outlet<R> {
    pub format: Format,
    pub destination: Destination,
    /// False once a delivery has met a closed pipe.
    pub has_reader: bool,
    conditions: Vec<Condition>,
    deliveries: u64,
    report: PhantomData<R>,
}

impl<R: Export + Gated> Outlet<R> {
    /// Writes the report, and its warnings and the gate's verdict to standard error.
    pub fn deliver(&mut self, report: &R, view: &R::View) -> Result<Status> {
        let arranged = report.arranged(view);
        let shown = arranged.as_ref();
        let bytes = match self.format {
            Format::Table | Format::Perf => shown.table(view, self.destination.style()).into(),
            Format::Json => export::json(shown)?.into(),
            Format::Csv => {
                let text = shown.csv(view).to_text(b',')?;
                // A series of reports shares one line of headings.
                text.split_inclusive('\n')
                    .skip((self.deliveries > 0).into())
                    .collect::<String>()
                    .into()
            }
            Format::Html => shown.page(view).text(shown.header()).into(),
            Format::Folded => shown.profiles()[0].folded().into(),
            Format::FoldedHolders => shown.profiles()[1].folded().into(),
            Format::Pprof => shown.pprof()?,
        };
        self.has_reader = self.destination.write(&bytes)?;
        self.deliveries += 1;
        let lost = &shown.header().lost;
        if !lost.is_empty() && !matches!(self.format, Format::Table | Format::Json | Format::Html) {
            console::warn(&units::losses(lost));
        }
        shown.header().warnings.iter().for_each(|warning| console::warn(warning));
        let whole = R::unabridged(view).map(|view| report.arranged(&view));
        let (status, messages) =
            gate::judge(&self.conditions, whole.as_deref().unwrap_or(shown), shown.header());
        messages.iter().for_each(|message| console::note(message));
        Ok(status)
    }
}
