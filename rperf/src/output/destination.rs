//! Where a report is written: a standard stream, or a file that is replaced in one step.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::style::Style;
use crate::kernel::folder::{Access, Located, Owner, Slot};

/// Reports hold kernel addresses, so only their owner may read them.
const REPORT_MODE: u32 = 0o600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

pub enum Destination {
    Stream(Stream),
    /// A regular file that does not hold this run's output yet.
    Replace(Slot, PathBuf),
    /// A device, a FIFO, or a file after its first report.
    Open(File, PathBuf),
}

impl Destination {
    /// Fails now, and not after measuring, if `path` cannot be written. `-` is standard output.
    pub fn open(path: Option<&Path>, default: Stream, caller: Option<Owner>) -> Result<Self> {
        match path {
            None => Ok(Self::Stream(default)),
            Some(path) if path == Path::new("-") => Ok(Self::Stream(Stream::Stdout)),
            Some(path) => Self::file(path, caller)
                .with_context(|| format!("cannot write {}; choose another path", path.display())),
        }
    }

    fn file(path: &Path, caller: Option<Owner>) -> io::Result<Self> {
        let access = Access { caller, owner: caller, mode: REPORT_MODE, makes_folders: false };
        Ok(match access.locate(path)? {
            Located::Special(file) => Self::Open(file, path.into()),
            Located::Regular(slot) => Self::Replace(slot, path.into()),
        })
    }

    pub fn style(&self) -> Style {
        let terminal = match self {
            Self::Stream(Stream::Stdout) if io::stdout().is_terminal() => {
                rustix::termios::tcgetwinsize(io::stdout())
            }
            Self::Stream(Stream::Stderr) if io::stderr().is_terminal() => {
                rustix::termios::tcgetwinsize(io::stderr())
            }
            _ => return Style::PLAIN,
        };
        Style {
            colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            width: terminal.map_or(0, |size| size.ws_col.into()).max(Style::PLAIN.width),
        }
    }

    /// The first write replaces a file, and later ones add to it. Returns whether a reader is
    /// still there: a closed pipe is no error.
    pub fn write(&mut self, report: &[u8]) -> Result<bool> {
        let (written, path) = match self {
            Self::Stream(Stream::Stdout) => (flush(io::stdout(), report), None),
            Self::Stream(Stream::Stderr) => (flush(io::stderr(), report), None),
            Self::Open(file, path) => (flush(file, report), Some(path.clone())),
            Self::Replace(slot, path) => {
                let path = path.clone();
                (
                    slot.replace(report).map(|file| *self = Self::Open(file, path.clone())),
                    Some(path),
                )
            }
        };
        match (written, path) {
            (Ok(()), _) => Ok(true),
            (Err(error), _) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            (Err(error), None) => Err(error).context("cannot write the report"),
            (Err(error), Some(path)) => {
                // A measurement cannot be made again, so it must not go down with the file.
                let rescued = str::from_utf8(report).is_ok() && flush(io::stdout(), report).is_ok();
                let rescue = if rescued { ", so the report went to standard output" } else { "" };
                Err(error).context(format!("cannot write {}{rescue}", path.display()))
            }
        }
    }
}

fn flush(mut to: impl Write, bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes)?;
    to.flush()
}
