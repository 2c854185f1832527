//! Gives each run the same standard input, and takes nothing from a caller that shares it.
//!
//! A pipe may be meant for the command, or be the list of a `while read` loop around rperf. So the
//! first run is offered a copy of its first byte, and only if it takes that is the pipe read.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::ioctl_fionread;
use rustix::pipe::{SpliceFlags, tee};
use tokio::sync::oneshot;

const LIMIT_GIB: u64 = 1;
const LOOK_EVERY: Duration = Duration::from_millis(10);

pub enum Input {
    Nothing,
    /// Each run opens it anew, and so has an offset of its own.
    File {
        file: File,
        offset: u64,
    },
    /// Such as `/dev/zero`.
    Device(Arc<File>),
    /// A pipe or a socket that no run has had yet.
    Stream(File),
    Offered {
        has_ended: Arc<AtomicBool>,
        copy: oneshot::Receiver<Result<Option<File>>>,
    },
}

impl Input {
    pub fn of_caller() -> Result<Self> {
        let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        Ok(if kind.is_file() || kind.is_block_device() {
            Self::File { offset: file.stream_position()?, file }
        } else if kind.is_fifo() || kind.is_socket() {
            Self::Stream(file)
        } else if file.is_terminal() {
            Self::Nothing
        } else {
            Self::Device(file.into())
        })
    }

    pub fn for_run(&mut self) -> Result<Option<Arc<File>>> {
        Ok(match self {
            Self::Nothing | Self::Offered { .. } => None,
            Self::Device(device) => Some(device.clone()),
            Self::File { file, offset } => Some(reopen(file, *offset)?.into()),
            Self::Stream(stream) => {
                let (stream, (reader, writer)) = (stream.try_clone()?, io::pipe()?);
                let (has_ended, (sender, copy)) =
                    (Arc::<AtomicBool>::default(), oneshot::channel());
                *self = Self::Offered { has_ended: has_ended.clone(), copy };
                std::thread::spawn(move || relay(stream, writer, &has_ended, sender));
                Some(File::from(OwnedFd::from(reader)).into())
            }
        })
    }

    /// Call it after each run. Returns whether that one had to wait for its input to be copied.
    pub async fn settle(&mut self) -> Result<bool> {
        let Self::Offered { has_ended, copy } = self else { return Ok(false) };
        has_ended.store(true, Ordering::SeqCst);
        *self = copy.await??.map_or(Self::Nothing, |file| Self::File { file, offset: 0 });
        Ok(matches!(self, Self::File { .. }))
    }
}

fn reopen(file: &File, offset: u64) -> Result<File> {
    let mut own = File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
        .context("cannot open the standard input for each run; pipe it in, or add </dev/null")?;
    own.seek(SeekFrom::Start(offset))?;
    Ok(own)
}

fn relay(
    stream: File,
    mut to_run: io::PipeWriter,
    has_ended: &AtomicBool,
    sender: oneshot::Sender<Result<Option<File>>>,
) {
    let copy = is_wanted(&stream, &to_run, has_ended)
        .context("cannot read the standard input")
        .and_then(|is_wanted| is_wanted.then(|| keep(&stream)).transpose());
    let rest = copy.as_ref().ok().and_then(|copy| reopen(copy.as_ref()?, 1).ok());
    let _ = sender.send(copy);
    // The run may end without reading it all.
    let _ = rest.map(|mut rest| io::copy(&mut rest, &mut to_run));
}

fn is_wanted(stream: &File, mut to_run: &io::PipeWriter, has_ended: &AtomicBool) -> Result<bool> {
    let patience = Timespec::try_from(LOOK_EVERY)?;
    let has_data = || poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&patience));
    while rustix::io::retry_on_intr(has_data)? == 0 {
        if has_ended.load(Ordering::SeqCst) {
            return Ok(false);
        }
    }
    let offered = if stream.metadata()?.file_type().is_fifo() {
        tee(stream, to_run, 1, SpliceFlags::NONBLOCK).map_err(io::Error::from)
    } else {
        let mut byte = [0];
        let length = TcpStream::from(OwnedFd::from(stream.try_clone()?)).peek(&mut byte)?;
        to_run.write(&byte[..length])
    };
    match offered {
        Ok(1..) => {}
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
        _ => return Ok(false),
    }
    loop {
        let is_last_look = has_ended.load(Ordering::SeqCst);
        let is_taken = ioctl_fionread(to_run)? == 0;
        if is_taken || is_last_look {
            return Ok(is_taken);
        }
        std::thread::sleep(LOOK_EVERY);
    }
}

fn keep(stream: &File) -> Result<File> {
    const CURE: &str = "save it to a file, and redirect that";
    let cannot_copy = || format!("cannot keep the piped input for each run; set TMPDIR, or {CURE}");
    let (mut copy, limit) = (tempfile::tempfile().with_context(cannot_copy)?, LIMIT_GIB << 30);
    let length = io::copy(&mut stream.take(limit + 1), &mut copy).with_context(cannot_copy)?;
    ensure!(length <= limit, "the piped input has over {LIMIT_GIB} GiB; {CURE}");
    Ok(copy)
}
