//! The flags of `rperf report`. Those that choose the view depend on the kind of report, so they
//! are parsed once a file has told its kind.

pub mod views;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

use self::views::Reopened;
use super::output::OutputArgs;
use crate::exit::{Status, Usage};
use crate::output::destination::Stream;
use crate::output::saved;
use crate::output::saved::Document;
use crate::reports::bench::suite::Suite;
use crate::reports::{c2c, lock, stat};

/// Evaluates `$action` with `$R` standing for the type of report that `$document` holds.
macro_rules! for_its_kind {
    ($document:ident, $R:ident => $action:expr) => {
        for_its_kind!($document, $R => $action;
            crate::reports::lock::Report, crate::reports::c2c::report::Report, crate::reports::stat::Report, crate::reports::bench::report::Report,
            crate::reports::bench::matrix::Matrix, crate::reports::bench::cores::CoreLatency, crate::reports::bench::suite::Suite)
    };
    ($document:ident, $R:ident => $action:expr; $($kind:ty),+) => {
        $(if $document.is::<$kind>() {
            type $R = $kind;
            $action
        } else)+ {
            Err($document.unknown_kind())
        }
    };
}
pub(super) use for_its_kind;

#[derive(clap::Args)]
pub struct Args {
    /// Saved reports of one kind (- is standard input), and the flags that sort and group that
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
    /// Saved reports of one kind; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    view: V,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let first = Document::open(&self.first_file())?;
        for_its_kind!(first, R => self.show::<R>(first))
    }

    /// A word before it may be a flag's value, so ask each kind's parser.
    fn first_file(&self) -> PathBuf {
        fn first<R: Reopened>(words: &[OsString]) -> Option<PathBuf> {
            ForKind::<R::Flags>::try_parse_from(words).ok()?.files.into_iter().next()
        }
        let parsers = [
            first::<lock::Report>,
            first::<c2c::report::Report>,
            first::<stat::Report>,
            first::<Suite>,
        ];
        let parsed: Vec<_> = parsers.iter().filter_map(|first| first(&self.words)).collect();
        let is_there = |path: &&Path| *path == Path::new("-") || path.exists();
        // Where none can parse the flags, the file's own parser will say why.
        let candidates: Vec<&Path> = match parsed.is_empty() {
            true => self.words.iter().map(Path::new).collect(),
            false => parsed.iter().map(PathBuf::as_path).collect(),
        };
        candidates.iter().copied().find(is_there).unwrap_or(candidates[0]).into()
    }

    fn show<R: Reopened>(self, first: Document) -> Result<Status> {
        let ForKind { mut files, view, output } = ForKind::<R::Flags>::parse_from(&self.words);
        let mut output = OutputArgs {
            format: output.format.or(self.output.format),
            output: output.output.or(self.output.output),
            fail_if: [self.output.fail_if, output.fail_if].concat(),
        };
        let view = R::view(view, &mut output);
        let mut outlet = output.open::<R>(Stream::Stdout)?;
        if let Some(index) = files.iter().position(|file| *file == first.path) {
            files.remove(index);
        }
        let report: R = saved::read_after(first, &files)?;
        report.check(&view).map_err(Usage)?;
        outlet.deliver(&report, &view)
    }
}
