//! Saving a recording, and opening it again.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::output::OutputArgs;
use crate::exit::{Status, bail_usage};
use crate::output::document::{self, Document};
use crate::output::{Format, Report, console};
use crate::sources::perf_data::InputFile;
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
            false => Document::read(path, source.file, source.start)?.parse()?,
        };
        Ok((path.as_path(), report))
    }))
}

/// For a command that cannot read perf's recordings.
pub fn open(path: &Path) -> Result<Document> {
    document_in(path, InputFile::open(path)?)
}

/// A saved report, or what `analyse` makes of a saved trace.
pub fn report_or_trace<R: Report>(path: &Path, analyse: impl FnOnce(&Trace) -> R) -> Result<R> {
    let mut source = InputFile::open(path)?;
    if !trace::file::is_trace(&source.start) {
        return document_in(path, source)?.parse();
    }
    let cannot_read = || format!("cannot read {}", path.display());
    source.file.read_to_end(&mut source.start).with_context(cannot_read)?;
    Ok(analyse(&trace::file::decode(&source.start).with_context(cannot_read)?))
}

fn document_in(path: &Path, source: InputFile) -> Result<Document> {
    ensure!(
        !source.is_perf_data(),
        "{} is a perf recording; open it with `rperf lock report -i` or `rperf c2c report -i`, \
         where `--format json` saves it as a report",
        path.display()
    );
    Document::read(path, source.file, source.start)
}
