//! Saved reports: opening them, telling what they are, and merging them.

mod document;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

use crate::sources::perf_data::Source;
pub use document::Document;
use document::Input;

/// A report that can be opened again.
pub trait Saved: DeserializeOwned {
    const SCHEMA: &'static str;

    /// Refuses what no rperf would have written and could not be shown.
    fn checked(self) -> Result<Self> {
        Ok(self)
    }

    /// Adds another recording, as if it had followed this one.
    fn absorb(&mut self, _other: Self) -> Result<()> {
        bail!("benchmark results do not add up; show them one by one, or use `rperf diff`")
    }
}

/// The files as one report. `-` is standard input. A file from `perf record` goes to `perf_data`.
pub fn read<R: Saved>(
    paths: &[PathBuf],
    mut perf_data: impl FnMut(Source) -> Result<R>,
) -> Result<R> {
    merge(paths.iter().map(|path| match Input::open(path)? {
        Input::PerfData(source) => Ok((path.as_path(), perf_data(source)?)),
        Input::Report(document) => Ok((path.as_path(), document.parse()?)),
    }))
}

/// Like [`read`], where the first file is open already because it had to tell its kind.
pub fn read_after<R: Saved>(first: Document, others: &[PathBuf]) -> Result<R> {
    let path = first.path.clone();
    let first = first.parse().map(|report| (path.as_path(), report));
    let others = others.iter().map(|path| Ok((path.as_path(), Document::open(path)?.parse()?)));
    merge([first].into_iter().chain(others))
}

fn merge<'a, R: Saved>(mut reports: impl Iterator<Item = Result<(&'a Path, R)>>) -> Result<R> {
    let (_, mut merged) = reports.next().context("no file was named")??;
    for report in reports {
        let (path, report) = report?;
        merged.absorb(report).with_context(|| format!("cannot merge {}", path.display()))?;
    }
    Ok(merged)
}
