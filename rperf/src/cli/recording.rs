//! Saving a recording, and opening it again.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::output::{Outlet, OutputArgs, caller};
use crate::analysis;
use crate::exit::{Status, bail_usage};
use crate::output::destination::{Destination, Stream};
use crate::output::document::{self, Document};
use crate::output::{Format, Report};
use crate::reports::why;
use crate::sources::perf_data::InputFile;
use crate::text::console;
use crate::trace::{self, Trace};

const PERF_RECORDING: &str = "perf.data";

fn default_name(command: &str) -> String {
    format!("rperf-{command}.json")
}

/// Runs `measure` with its output turned into a recording of `command`.
pub fn save(
    command: &str,
    mut output: OutputArgs,
    measure: impl FnOnce(OutputArgs) -> Result<Status>,
) -> Result<Status> {
    if *output.format.get_or_insert(Format::Json) != Format::Json {
        bail_usage!(
            "a recording is JSON; `rperf report FILE --format ..` turns it into the others"
        );
    }
    let path = output.output.get_or_insert(default_name(command).into()).display().to_string();
    let status = measure(output)?;
    console::progress(&format!("saved; `rperf report {path}` shows it"));
    Ok(status)
}

/// The files of `-i`, or else the one recording in the working folder.
pub fn inputs(command: &str, named: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if !named.is_empty() {
        return Ok(named);
    }
    let own = default_name(command);
    match [&own, PERF_RECORDING].map(|name| Some(PathBuf::from(name)).filter(|path| path.exists()))
    {
        [Some(path), None] | [None, Some(path)] => Ok(vec![path]),
        [None, None] => {
            bail!("there is no {own} or {PERF_RECORDING} here; name the recording with -i")
        }
        _ => bail_usage!("both {own} and {PERF_RECORDING} are here; choose one with -i"),
    }
}

/// The files as one report. `-` is standard input. A file from `perf record` goes to `perf_data`.
pub fn read<R: Report>(
    paths: &[PathBuf],
    mut perf_data: impl FnMut(InputFile) -> Result<R>,
) -> Result<R> {
    document::merge(paths.iter().map(|path| {
        let source = InputFile::open(path)?;
        let report = match source.is_perf_data() {
            true => perf_data(source)?,
            false => Recording::read(path, source)?.parse()?.0,
        };
        Ok((path.as_path(), report))
    }))
}

/// Delivers these saved reports or traces as one.
pub fn show<R: Report>(paths: &[PathBuf], view: &R::View, output: &OutputArgs) -> Result<Status> {
    let mut outlet = output.open::<R>(Stream::Stdout)?;
    deliver(paths.iter().map(|path| Recording::open(path)), &mut outlet, view)
}

pub fn deliver<R: Report>(
    mut recordings: impl Iterator<Item = Result<Recording>>,
    outlet: &mut Outlet<R>,
    view: &R::View,
) -> Result<Status> {
    let (mut report, mut trace) = recordings.next().context("no file was named")??.parse::<R>()?;
    for recording in recordings {
        trace = None;
        let recording = recording?;
        let cannot_merge = format!("cannot merge {}", recording.path().display());
        report.merge(recording.parse()?.0).context(cannot_merge)?;
    }
    report.check_view(view)?;
    outlet.deliver_traced(&report, view, trace.as_deref())
}

/// A file that rperf has saved.
pub enum Recording {
    Report(Document),
    Trace(PathBuf, Box<Trace>),
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(path, InputFile::open(path)?)
    }

    fn read(path: &Path, source: InputFile) -> Result<Self> {
        ensure!(
            !source.is_perf_data(),
            "{} is a perf recording; open it with `rperf lock report -i` or `rperf c2c report -i`, \
             where `--format json` saves it as a report",
            path.display()
        );
        if !trace::file::is_trace(&source.start) {
            return Document::read(path, source.file, source.start).map(Self::Report);
        }
        let trace = trace::file::decode(source.start.chain(source.file));
        let trace = trace.with_context(|| format!("cannot read {}", source.name))?;
        Ok(Self::Trace(path.into(), trace.into()))
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Report(document) => &document.path,
            Self::Trace(path, _) => path,
        }
    }

    /// The one of `kinds` that it holds. A trace is of the command that saved it.
    pub fn kind<'a, T>(&self, kinds: &'a [T], schema: impl Fn(&T) -> &str) -> Result<&'a T> {
        let named = |wanted: &str| kinds.iter().find(|kind| schema(kind) == wanted);
        match self {
            Self::Report(document) => kinds
                .iter()
                .find(|it| document.is(schema(it)))
                .ok_or_else(|| document.unknown_kind()),
            Self::Trace(_, trace) => named(&trace.header.schema)
                .or_else(|| named(why::Report::SCHEMA))
                .context("no report is made of a trace"),
        }
    }

    /// Its report, and the trace if it is one.
    pub fn parse<R: Report>(self) -> Result<(R, Option<Box<Trace>>)> {
        match self {
            Self::Report(document) => Ok((document.parse()?, None)),
            Self::Trace(path, trace) => {
                // Other kinds may be parts of a why report.
                let part = || Document::of(&path, &analysis::why(&trace))?.parse();
                Ok((R::of_trace(&trace).map_or_else(part, Ok)?, Some(trace)))
            }
        }
    }
}

#[derive(clap::Args)]
pub struct TraceArgs {
    /// Also save the trace, which `rperf report` analyses again without root or the binaries
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

/// Where a live run's trace goes, if anywhere.
pub struct TraceFile(Option<Destination>);

impl TraceArgs {
    /// Fails now, and not after measuring.
    pub fn open(&self, output: &OutputArgs) -> Result<TraceFile> {
        let Some(path) = &self.trace else { return Ok(TraceFile(None)) };
        let report = output.output.as_deref().unwrap_or(Path::new("-"));
        if std::path::absolute(path).ok() == std::path::absolute(report).ok() {
            bail_usage!("the trace and the report need a file each; change --trace or --output");
        }
        if path == "-" && std::io::stdout().is_terminal() {
            bail_usage!("a trace is binary; give --trace a file");
        }
        Destination::open(Some(path), Stream::Stdout, caller()).map(|it| TraceFile(Some(it)))
    }
}

impl TraceFile {
    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    pub fn save(self, trace: &Trace) -> Result<()> {
        self.0.map_or(Ok(()), |mut file| file.write(&trace::file::encode(trace)?).map(drop))
    }

    /// Either is written, even if the other cannot be.
    pub fn save_and_deliver<R: Report>(
        self,
        trace: &Trace,
        outlet: &mut Outlet<R>,
        view: &R::View,
    ) -> Result<Status> {
        let saved = self.save(trace);
        let report = R::of_trace(trace).context("this report is not made of a trace")?;
        let status = outlet.deliver_traced(&report, view, Some(trace))?;
        saved.map(|_| status)
    }
}
