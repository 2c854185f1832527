//! The flags that say where a report goes, in which format, and what in it fails the command.

use std::io::IsTerminal;
use std::marker::PhantomData;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::conditions;
use crate::exit::{Status, Usage, bail_usage};
use crate::kernel::folder::Owner;
use crate::kernel::user::SudoUser;
use crate::output::destination::{Destination, Stream};
use crate::output::gate::{self, Condition};
use crate::output::{Format, Report, json, pprof, timeline, values};
use crate::text::{console, units};
use crate::trace::Trace;

/// The user who called sudo, to whom new files belong.
pub fn caller() -> Option<Owner> {
    SudoUser::from_env().map(|user| Owner { uid: user.uid, gid: user.gid })
}

/// A command that has perf's `-o` adds it with `#[command(mut_arg("output", |arg| arg.short('o')))]`.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// table, json, csv or html; for stacks folded, folded-holders or pprof; for a timeline perfetto [default: table]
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
    pub fn open<R: Report>(&self, default: Stream) -> Result<Outlet<R>> {
        let format = self.format.unwrap_or(Format::Table);
        match format {
            _ if R::FORMATS.contains(&format) => {}
            Format::Table | Format::Json | Format::Csv | Format::Html => {}
            Format::Perf => bail_usage!("--format perf is only for `bench numa mem`"),
            Format::Folded | Format::Pprof => bail_usage!(
                "only lock, why and c2c reports have stacks; choose table, json, csv or html"
            ),
            Format::FoldedHolders => bail_usage!("only lock and why reports have holders"),
            Format::Perfetto => bail_usage!("only a trace has a timeline; use `rperf why`"),
        }
        let parse = |text: &String| {
            conditions::parse::<R>(text).map_err(|why| Usage(format!("--fail-if '{text}': {why}")))
        };
        let conditions = self.fail_if.iter().map(parse).collect::<Result<Vec<_>, _>>()?.concat();
        let destination = Destination::open(self.output.as_deref(), default, caller())?;
        let is_stdout = matches!(destination, Destination::Stream(Stream::Stdout));
        let is_binary = matches!(format, Format::Pprof | Format::Perfetto);
        if is_binary && is_stdout && std::io::stdout().is_terminal() {
            bail_usage!("that format is binary; add --output FILE");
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
    pub fn open_series<R: Report>(&self, default: Stream) -> Result<Outlet<R>> {
        if matches!(self.format, Some(Format::Html | Format::Pprof)) {
            bail_usage!("html and pprof hold one report; leave --interval out, or choose json");
        }
        self.open(default)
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

impl<R: Report> Outlet<R> {
    /// Writes the report, and its warnings and the gate's verdict to standard error.
    pub fn deliver(&mut self, report: &R, view: &R::View) -> Result<Status> {
        self.deliver_traced(report, view, None)
    }

    /// The same, with the trace that the report was made from, if that is at hand.
    pub fn deliver_traced(
        &mut self,
        report: &R,
        view: &R::View,
        trace: Option<&Trace>,
    ) -> Result<Status> {
        let arranged = report.arranged(view);
        let shown = arranged.as_ref();
        let bytes = match self.format {
            Format::Table => shown.table(view, self.destination.style()).into(),
            Format::Perf => shown.perf_lines(view).into(),
            Format::Json => json::line(shown)?.into(),
            Format::Csv => {
                let text = shown.csv(view).to_text(b',')?;
                // A series of reports shares one line of headings.
                text.split_inclusive('\n')
                    .skip((self.deliveries > 0).into())
                    .collect::<String>()
                    .into()
            }
            Format::Html => {
                let page = trace.map_or_else(|| shown.page(view), |it| shown.traced_page(view, it));
                page.text(shown.header()).into()
            }
            Format::Perfetto => {
                let trace = trace.context(
                    "a timeline is made from one trace, and a saved report has none; record with \
                     --trace FILE, and open that file alone",
                )?;
                timeline::perfetto(trace, &shown.marks(trace))
            }
            Format::Folded => shown.profiles()[0].folded().into(),
            Format::FoldedHolders => shown.profiles()[1].folded().into(),
            Format::Pprof => pprof::encode(&shown.profiles(), shown.header())?,
        };
        self.has_reader = self.destination.write(&bytes)?;
        self.deliveries += 1;
        let lost = &shown.header().lost;
        if !lost.is_empty()
            && !matches!(self.format, Format::Table | Format::Perf | Format::Json | Format::Html)
        {
            console::warn(&units::losses(lost));
        }
        shown.header().warnings.iter().for_each(|warning| console::warn(warning));
        if self.conditions.is_empty() {
            return Ok(Status::DONE);
        }
        let (status, messages) = gate::judge(&self.conditions, report.filtered(view).as_ref());
        messages.iter().for_each(|message| console::note(message));
        Ok(status)
    }
}
