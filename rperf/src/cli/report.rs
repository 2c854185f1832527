//! The flags of `rperf report`. Those that choose the view depend on the kind of report, so they
//! are parsed once a file has told its kind.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

use super::output::OutputArgs;
use super::recording::{self, Recording};
use crate::exit::Status;
use crate::output::Report;
use crate::output::destination::Stream;
use crate::reports::{self, PerKind};

#[derive(clap::Args)]
pub struct Args {
    /// Saved reports or traces of one kind (- is standard input), and the flags that sort and group that
    /// kind, which `rperf report FILE --help` lists
    #[arg(
        value_name = "FILE",
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true
    )]
    words: Vec<OsString>,
    #[command(flatten)]
    output: OutputArgs,
}

/// Show saved reports again, merged if there are several
#[derive(Parser)]
#[command(name = "rperf report", no_binary_name = true, max_term_width = 100)]
struct ForKind<V: clap::Args> {
    /// Saved reports or traces of one kind; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    view: V,
    #[command(flatten)]
    output: OutputArgs,
}

/// How to show one kind of report.
struct Viewer {
    schema: &'static str,
    first_file: fn(&[OsString]) -> Option<PathBuf>,
    show: fn(Args, Recording) -> Result<Status>,
}

impl PerKind for Viewer {
    fn of<R: Report>() -> Self {
        Self {
            schema: R::SCHEMA,
            first_file: |words| {
                ForKind::<R::Flags>::try_parse_from(words).ok()?.files.into_iter().next()
            },
            show: Args::show::<R>,
        }
    }
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let viewers = reports::all::<Viewer>();
        let first = Recording::open(&self.first_file(&viewers))?;
        (first.kind(&viewers, |viewer| viewer.schema)?.show)(self, first)
    }

    /// A word before it may be a flag's value, so ask each kind's parser.
    fn first_file(&self, viewers: &[Viewer]) -> PathBuf {
        let parsed: Vec<_> = viewers.iter().filter_map(|it| (it.first_file)(&self.words)).collect();
        let is_there = |path: &&Path| *path == Path::new("-") || path.exists();
        // Where none can parse the flags, the file's own parser will say why.
        let candidates: Vec<&Path> = match parsed.is_empty() {
            true => self.words.iter().map(Path::new).collect(),
            false => parsed.iter().map(PathBuf::as_path).collect(),
        };
        candidates.iter().copied().find(is_there).unwrap_or(candidates[0]).into()
    }

    fn show<R: Report>(self, first: Recording) -> Result<Status> {
        let ForKind { mut files, view, output } = ForKind::<R::Flags>::parse_from(&self.words);
        let output = OutputArgs {
            format: output.format.or(self.output.format),
            output: output.output.or(self.output.output),
            fail_if: [self.output.fail_if, output.fail_if].concat(),
        };
        let view = view.into();
        let mut outlet = output.open::<R>(Stream::Stdout)?;
        if let Some(index) = files.iter().position(|file| file == first.path()) {
            files.remove(index);
        }
        let others = files.iter().map(|path| Recording::open(path));
        recording::deliver([Ok(first)].into_iter().chain(others), &mut outlet, &view)
    }
}
