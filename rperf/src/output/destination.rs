//! Where a report is written: a standard stream, or a file that is replaced in one step.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::style::Style;
use crate::kernel::user::SudoUser;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

pub enum Destination {
    Stream(Stream),
    /// A regular file that does not hold this run's output yet.
    Replace(PathBuf),
    /// A device, a FIFO, or a file after its first report.
    Open(File, PathBuf),
}

impl Destination {
    /// Fails now, and not after measuring, if `path` cannot be written. `-` is standard output.
    pub fn open(path: Option<&Path>, default: Stream) -> Result<Self> {
        match path {
            None => Ok(Self::Stream(default)),
            Some(path) if path == Path::new("-") => Ok(Self::Stream(Stream::Stdout)),
            Some(path) => Self::file(path).with_context(|| {
                format!("cannot write {}; choose another --output", path.display())
            }),
        }
    }

    fn file(path: &Path) -> io::Result<Self> {
        let is_special = fs::metadata(path).is_ok_and(|found| !found.is_file());
        // /dev/stdout and its like may lead to a regular file that another process has open.
        let is_descriptor =
            ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|p| path.starts_with(p));
        if is_special || is_descriptor || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Ok(Self::Open(File::options().append(true).open(path)?, path.into()));
        }
        let path = match fs::metadata(path) {
            Ok(_) => {
                // Opening also applies the kernel's rules on following other users' symlinks.
                File::options().write(true).open(path)?;
                fs::canonicalize(path)?
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => std::path::absolute(path)?,
            Err(error) => return Err(error),
        };
        draft_beside(&path)?;
        Ok(Self::Replace(path))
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
            Self::Replace(path) => {
                let path = path.clone();
                (
                    replace(&path, report).map(|file| *self = Self::Open(file, path.clone())),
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

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(".rperf-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))
        .map_err(|error| error.kind().into())
}

fn replace(path: &Path, report: &[u8]) -> io::Result<File> {
    let mut draft = draft_beside(path)?;
    let old = fs::metadata(path).ok();
    if let Some(old) = &old {
        draft.as_file().set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
    }
    let caller = SudoUser::from_env().map(|user| (user.uid, user.gid));
    if let Some((uid, gid)) = caller.or(old.map(|old| (old.uid(), old.gid()))) {
        // Some file systems have no owners; the report matters more.
        let _ = fchown(draft.as_file(), Some(uid), Some(gid));
    }
    draft.as_file_mut().write_all(report)?;
    draft.as_file().sync_data()?;
    Ok(draft.persist(path)?)
}
